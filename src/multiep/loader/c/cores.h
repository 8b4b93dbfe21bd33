/* The cores that are installed, and whether their providers can run. */
#ifndef MULTIEP_CORES_H
#define MULTIEP_CORES_H

#include "libraries.h"
#include "machine.h"

/* A provider's libraries are loaded when it is first tried. */
typedef struct Provider {
  const ProviderRules *rules;
  _Atomic(const struct Trial *) trial;
} Provider;

typedef struct Core {
  const CoreRules *rules;
  const char *pack;    /* its pack's name, or NULL for one of the loader's own */
  const char *path;    /* of its file */
  Search search;       /* for vendor libraries */
  List own_folders;    /* the core's and the loader's */
  List providers;      /* of Provider */
  const char *failure; /* why its file does not load, with the fix */
} Core;

typedef struct Installation {
  const Rules *rules;
  const char *folder;  /* the loader's */
  List cores;          /* of Core: the packs, and then the loader's own */
  List foreign_packs;  /* of text: why a folder with a pack's rules is not taken */
} Installation;

/* packs.c */
Installation installation_find(List added_folders);
/* Puts the packs, with which a list of cores starts, in the order of how well they serve this machine. */
void rank_packs(List *cores);

/* cores.c */
const Rules *own_rules(void);
/* The driver is asked once, if the answer is whole. */
const Machine *this_machine(void);
Core *core_new(const CoreRules *rules, const char *folder, const char *loader_folder, List added_folders);
/* Returns words such as "the pack cu12". */
const char *core_title(const Core *core);
/* Takes a provider's name, its title, or the name under which it is listed. Returns NULL if the core has none. */
Provider *core_provider(const Core *core, const char *name);
/* Makes a provider ready to run, and returns NULL; or else the cause and the fix. It never opens the provider. */
const char *provider_try(const Core *core, Provider *provider);
/* Returns why a provider that has been tried cannot run, or NULL. */
const char *provider_failure(const Provider *provider);
/* Unloads the libraries of a core that is not taken. Another's may have the same names, as cuDNN's do. */
void core_abandon(Core *core);

#endif
