#include "cores.h"

#include <stdatomic.h>

#include "system.h"

#define INSTALL_AGAIN "Install the program again."

typedef struct Trial {
  const char *failure;
  List libraries;
  bool gpus_not_asked;
} Trial;

const Rules *own_rules(void) {
  static _Atomic(const Rules *) parsed;
  if (!parsed) parsed = rules_parse(built_in_rules);
  return parsed;
}

const Machine *this_machine(void) {
  static _Atomic(const Machine *) known;
  const Machine *earlier = known;
  if (earlier && (earlier->state != GPUS_NOT_ASKED || system_holds_loader_lock())) return earlier;
  Machine *machine = system_allocate(sizeof *machine);
  const Rules *rules = own_rules();
  const bool may_start_driver = !system_holds_loader_lock();
  *machine = may_start_driver && text_equal(rules->gpu_probe, "nvml") ? machine_ask_nvml_first(rules->driver_branches)
                                                                      : machine_ask(rules->driver_branches, may_start_driver);
  return atomic_compare_exchange_strong(&known, &earlier, machine) ? machine : earlier;
}

Core *core_new(const CoreRules *rules, const char *folder, const char *loader_folder, List added_folders) {
  Core *core = system_allocate(sizeof *core);
  core->rules = rules;
  core->path = path_join(folder, rules->file);
  const char *core_folder = path_folder(core->path);
  list_add(&core->own_folders, core_folder);
  list_add(&core->own_folders, loader_folder);
  list_add(&core->search.folders, core_folder);
  FOR_EACH(const char, inner, rules->search_paths) list_add(&core->search.folders, path_join(core_folder, inner));
  list_add(&core->search.folders, loader_folder);
  list_extend(&core->search.folders, added_folders);
  FOR_EACH(const ProviderRules, provider_rules, rules->providers) {
    Provider *provider = system_allocate(sizeof *provider);
    provider->rules = provider_rules;
    list_add(&core->providers, provider);
  }
  return core;
}

const char *core_title(const Core *core) {
  return core->pack ? text_format("the pack %s", core->pack) : text_format("the core %s", core->rules->name);
}

Provider *core_provider(const Core *core, const char *name) {
  FOR_EACH(Provider, provider, core->providers) {
    const ProviderRules *rules = provider->rules;
    if (text_equal_in_any_case(name, rules->name) || text_equal_in_any_case(name, rules->title) ||
        text_equal_in_any_case(name, rules->listed_as))
      return provider;
  }
  return NULL;
}

static const char *advice_of(const ProviderRules *rules) { return *rules->advice ? rules->advice : INSTALL_AGAIN; }

static const char *missing_from(List names, Search search, const char *fix) {
  List missing = {0};
  FOR_EACH(const char, name, names) if (!library_files(name, search).count) list_add(&missing, name);
  if (!missing.count) return NULL;
  const char *where = search.stops_here ? text_format(" from %s", (const char *)search.folders.items[0]) : "";
  return text_format("%s %s missing%s. %s", text_joined(missing, ", "), missing.count > 1 ? "are" : "is", where, fix);
}

/* A library that the program has loaded already, as PyTorch loads cuDNN, must get the parts that lie beside it. */
static Search search_for_parts(const Core *core, const ProviderRules *rules) {
  Search search = {0};
  List beside_others = {0};
  FOR_EACH(const char, name, rules->needs) {
    const List files = library_files(name, core->search);
    if (files.count) list_add(system_loaded_path(name) ? &search.folders : &beside_others, path_folder(files.items[0]));
  }
  list_extend(&search.folders, core->search.folders);
  list_extend(&search.folders, beside_others);
  return search;
}

/* Else the system would look for the imported ones itself, and perhaps in the working folder. */
static void add_after_its_imports(List *ordered, List *seen, const char *name, List names, Search search) {
  if (!list_has_text(names, name) || list_has_text(*seen, name)) return;
  list_add(seen, name);
  const List files = library_files(name, search), imports = files.count ? system_imports(files.items[0]) : (List){0};
  FOR_EACH(const char, import, imports) add_after_its_imports(ordered, seen, import, names, search);
  list_add(ordered, name);
}

static bool imports_one_of(const char *name, List names, Search search) {
  const List files = library_files(name, search), imports = files.count ? system_imports(files.items[0]) : (List){0};
  FOR_EACH(const char, import, imports) if (list_has_text(names, import)) return true;
  return false;
}

/* Returns the cause for the first that does not load. Its importers are left out, or the system would map it after all. */
static const char *open_all(List names, Search search, List *opened) {
  List ordered = {0}, seen = {0}, failed = {0};
  const char *first_cause = NULL, *cause = NULL;
  FOR_EACH(const char, name, names) add_after_its_imports(&ordered, &seen, name, names, search);
  FOR_EACH(const char, name, ordered) {
    void *library = failed.count && imports_one_of(name, failed, search) ? NULL : library_open(name, search, &cause);
    if (library) list_add(opened, library);
    else list_add(&failed, name);
    if (!library && !first_cause) first_cause = cause;
  }
  return first_cause;
}

/* Whatever is loaded by its path is found by its name afterwards, by the provider and by the vendor's own code. */
static const char *open_libraries(const Core *core, const ProviderRules *rules, List *opened) {
  const Search shipped = {.folders = core->own_folders, .stops_here = true}, parts = search_for_parts(core, rules);
  /* All are looked for before any is loaded, since some cannot be unloaded. */
  const char *why = missing_from(rules->shipped, shipped, INSTALL_AGAIN);
  if (!why) why = missing_from(rules->needs, core->search, advice_of(rules));
  if (!why) why = missing_from(rules->parts, parts, advice_of(rules));
  if (why) return why;
  why = open_all(rules->needs, core->search, opened);
  if (!why) why = open_all(rules->shipped, shipped, opened);
  if (!why) why = open_all(rules->parts, parts, opened);
  FOR_EACH(const char, name, rules->beside_core) {
    const char *path = path_join(core->own_folders.items[0], name);
    if (!why) why = library_open_imports(path, core->search, rules->beside_core, opened);
  }
  if (why) return text_format("%s. %s", why, advice_of(rules));
  open_all(rules->optional, parts, opened);
  /* A vendor's library may open more parts than the rules name. */
  FOR_EACH(const char, name, rules->needs) {
    const char *path = system_loaded_path(name);
    if (path && list_has_text(core->search.folders, path_folder(path))) system_add_library_folder(path_folder(path));
  }
  return NULL;
}

static void close_libraries(List libraries) {
  while (libraries.count) system_close_library(libraries.items[--libraries.count]);
}

/* A core finds its providers through a buffer of MAX_PATH, whatever paths Windows allows. */
static const char *why_out_of_reach(const Core *core, const ProviderRules *rules) {
  enum { LONGEST_ON_WINDOWS = 259 };
  FOR_EACH(const char, name, rules->beside_core) {
    const char *path = path_join(core->own_folders.items[0], name);
    int letters = 0;
    for (const char *at = path; *at; at++) letters += (*at & 0xC0) != 0x80;
    if (PATH_SEPARATOR == '\\' && letters > LONGEST_ON_WINDOWS)
      return text_format("ONNX Runtime cannot open a path of more than %d letters, and %s has %d. Move it to a shorter one.",
                         LONGEST_ON_WINDOWS, path, letters);
  }
  return NULL;
}

/* The core opens these itself. On a broken download it would crash, or fail with the system's bare code. */
static const char *why_damaged(const Core *core, const ProviderRules *rules) {
  FOR_EACH(const char, name, rules->beside_core) {
    const char *path = path_join(core->own_folders.items[0], name), *damage = system_why_damaged(path);
    if (damage) return text_format("%s does not load (%s). " INSTALL_AGAIN, path, damage);
  }
  return NULL;
}

static const Trial *make_trial(const Core *core, const ProviderRules *rules) {
  Trial *trial = system_allocate(sizeof *trial);
  Search beside_core = {.stops_here = true};
  list_add(&beside_core.folders, core->own_folders.items[0]);
  trial->failure = missing_from(rules->beside_core, beside_core, INSTALL_AGAIN);
  if (!trial->failure) trial->failure = why_out_of_reach(core, rules);
  if (!trial->failure && rules->serves.count) {
    const Machine *machine = this_machine();
    trial->failure = machine_why_not(machine, rules->serves);
    trial->gpus_not_asked = machine->state == GPUS_NOT_ASKED;
  }
  if (!trial->failure) trial->failure = why_damaged(core, rules);
  if (!trial->failure) trial->failure = open_libraries(core, rules, &trial->libraries);
  if (trial->failure) {
    close_libraries(trial->libraries);
    trial->libraries = (List){0};
  }
  return trial;
}

const char *provider_try(const Core *core, Provider *provider) {
  const Trial *earlier = provider->trial;
  if (earlier && (!earlier->gpus_not_asked || system_holds_loader_lock())) return earlier->failure;
  const Trial *trial = make_trial(core, provider->rules);
  return atomic_compare_exchange_strong(&provider->trial, &earlier, trial) ? trial->failure : earlier->failure;
}

const char *provider_failure(const Provider *provider) {
  const Trial *trial = provider->trial;
  return trial ? trial->failure : NULL;
}

void core_abandon(Core *core) {
  FOR_EACH(Provider, provider, core->providers) {
    const Trial *trial = provider->trial;
    if (!trial || trial->failure) continue;
    close_libraries(trial->libraries);
    provider->trial = NULL;
  }
}
