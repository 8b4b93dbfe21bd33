/* Says whether a request for an EP may go on to the core. */
#ifndef MULTIEP_REFUSALS_H
#define MULTIEP_REFUSALS_H

#include "choice.h"

/* Takes any of an EP's names. Returns NULL if it may, or else the cause and the fix, which last for good. */
const char *refusal_of(Choice *choice, const char *name);

/* Tells whether this is a name of an EP that some package may have. */
bool is_known_provider(const char *name);

#endif
