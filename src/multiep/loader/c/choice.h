/* Chooses the one core of the process.
 *
 * No lock is held while a library loads, since a thread that waited for it might hold the system's loader lock. Threads
 * that come together each work out a choice, and all take the one that is finished first. */
#ifndef MULTIEP_CHOICE_H
#define MULTIEP_CHOICE_H

#include "cores.h"

typedef struct Choice {
  Installation installation;
  const char *request;  /* the name that was asked for, or NULL */
  const char *asker;    /* MULTIEP_CORE or MultiepSetCore */
  bool cpu_only;
  Core *core;           /* NULL if there is none */
  void *library;        /* the core's, if it was to be opened */
  const char *failure;  /* why there is none, with the fix */
  _Atomic(struct Refusal *) refusals;
} Choice;

bool is_cpu(const char *provider);

/* Both return false once a core is chosen. */
bool choice_set_request(const char *name);
bool choice_add_folder(const char *folder);

Choice *choice_make(bool opens_core);
/* Prints the choice and its reasons, if MULTIEP_LOG asks for that. */
void choice_log(const Choice *choice);
/* Loads the libraries of all the core's providers that can run. */
void choice_try_providers(const Choice *choice);

#endif
