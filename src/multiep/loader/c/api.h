/* The table of functions that callers get: a copy of the core's, in which a few slots are the loader's. */
#ifndef MULTIEP_API_H
#define MULTIEP_API_H

#include <stdint.h>

#include "choice.h"
#include "slots.h"
#include "system.h"

typedef struct OrtStatus OrtStatus; /* NULL is success */
enum { ORT_FAIL = 1 };

typedef struct OrtApiBase {
  const Function *(*GetApi)(uint32_t version);
  const char *(*GetVersionString)(void);
} OrtApiBase;

typedef struct Api {
  Choice *choice;
  const OrtApiBase *base; /* the core's, or NULL if there is no core */
  const Function *core;   /* its own table */
  int version;            /* of its C API */
  struct Guard *guard;    /* NULL unless a provider has refused operators */
  Function table[TABLE_SLOTS];
} Api;

/* A slot of a table, as a function that returns a status and has these parameters. */
#define CALL(table, slot, ...) ((OrtStatus * (*)(__VA_ARGS__))(table)[SLOT_##slot])
/* Puts a function into a slot, if the core's release has that slot. */
#define WRAP(api, slot, function) \
  ((api)->version >= SINCE_##slot ? (void)((api)->table[SLOT_##slot] = (Function)(function)) : (void)0)

/* api.c */
/* Chooses and opens the core at the first call. */
const Api *api_get(void);
/* Returns NULL until then. */
const Api *api_if_ready(void);
OrtStatus *api_error(const char *message);
void api_release(int slot, void *object);
/* Returns NULL if a request for this EP may go on to the core. */
OrtStatus *api_refusal(const char *provider);

/* guard.c */
/* Wraps every slot that makes a session, if a provider of the core has refused operators. */
void guard_sessions(Api *api);

/* stand_by.c */
/* Fills a table in which every call fails with the reason why there is no core. */
void fill_failing_table(Function *table);
/* Returns a table whose first call chooses the core. */
const Function *deferred_table(void);
/* Makes that table the same as the final one. */
void settle_deferred_table(const Function *table);

#endif
