#include "choice.h"

#include <stdatomic.h>

#include "refusals.h"
#include "system.h"

typedef struct AddedFolder {
  const char *path;
  struct AddedFolder *earlier;
} AddedFolder;

static _Atomic(const char *) set_request;
static _Atomic(AddedFolder *) last_added;
static _Atomic(bool) has_begun;

static void list_added(List *paths, const AddedFolder *last) {
  if (!last) return;
  list_added(paths, last->earlier);
  list_add(paths, last->path);
}

bool is_cpu(const char *name) {
  return text_equal_in_any_case(name, "cpu") || text_equal_in_any_case(name, "CPUExecutionProvider");
}

static bool is_named(const Core *core, const char *name) {
  return text_equal_in_any_case(name, core->rules->name) || (core->pack && text_equal_in_any_case(name, core->pack));
}

/* Returns the cores of that name, or else those with such a provider. Every core has the CPU's. */
static List cores_for(const Installation *installation, const char *request) {
  List cores = {0};
  FOR_EACH(Core, core, installation->cores) if (request && is_named(core, request)) list_add(&cores, core);
  if (cores.count) return cores;
  FOR_EACH(Core, core, installation->cores)
    if (!request || is_cpu(request) || core_provider(core, request)) list_add(&cores, core);
  return cores;
}

bool choice_set_request(const char *name) {
  const Installation installation = installation_find((List){0});
  const char *request = name && *name ? text_trimmed(name) : NULL;
  if (has_begun || !cores_for(&installation, request).count) return false;
  set_request = request;
  return true;
}

bool choice_add_folder(const char *folder) {
  if (has_begun || !folder || !system_is_absolute(folder)) return false;
  AddedFolder *added = system_allocate(sizeof *added);
  *added = (AddedFolder){.path = path_folder(path_join(folder, "")), .earlier = last_added};
  while (!atomic_compare_exchange_weak(&last_added, &added->earlier, added)) continue;
  return true;
}

static void read_request(Choice *choice) {
  const char *variable = system_variable("MULTIEP_CORE");
  choice->request = set_request;
  choice->asker = choice->request ? "MultiepSetCore" : "MULTIEP_CORE";
  if (!choice->request && variable && *text_trimmed(variable)) choice->request = text_trimmed(variable);
  /* The variable may be meant for another program, so an EP that this package lacks must not stop this one. */
  if (choice->request && is_known_provider(choice->request) && !cores_for(&choice->installation, choice->request).count)
    choice->request = NULL;
  choice->cpu_only = choice->request && is_cpu(choice->request);
}

static const char *unknown_request(const Choice *choice) {
  List names = {0};
  list_add(&names, "cpu");
  FOR_EACH(const Core, core, choice->installation.cores) {
    if (core->pack && !list_has_text(names, core->pack)) list_add(&names, core->pack);
    if (!list_has_text(names, core->rules->name)) list_add(&names, core->rules->name);
    FOR_EACH(const ProviderRules, provider, core->rules->providers)
      if (!list_has_text(names, provider->name)) list_add(&names, provider->name);
  }
  return text_format("%s is '%s', and no such core or provider is installed. Unset it, or set it to one of: %s.",
                     choice->asker, choice->request, text_joined(names, ", "));
}

static bool is_installed(Core *core) {
  if (!core->failure && !system_has_file(core->path))
    core->failure = text_format("%s is missing. Install the program again.", core->path);
  return !core->failure;
}

static bool suits(const Choice *choice, Core *core) {
  Provider *provider = choice->request ? core_provider(core, choice->request) : NULL;
  if (!provider && core->providers.count) provider = core->providers.items[0];
  return !provider || !provider_try(core, provider);
}

static void *open_core(Core *core) {
  const char *why = NULL;
  void *library = library_open_file(core->path, core->search, &why);
  /* A copy of the loader would load itself without end. */
  if (library && (!system_function(library, "OrtGetApiBase") || system_function(library, "MultiepChooseCore"))) {
    why = text_format("%s is not a core of ONNX Runtime", core->path);
    system_close_library(library);
    library = NULL;
  }
  if (library) return library;
#ifdef _WIN32
  core->failure = text_format("%s. Install the program again, and the latest Visual C++ Redistributable.", why);
#else
  core->failure = text_format("%s. Install the program again, or a build for this system.", why);
#endif
  core_abandon(core);
  return NULL;
}

static bool take(Choice *choice, Core *core, bool opens_core) {
  if (!is_installed(core) || (opens_core && !(choice->library = open_core(core)))) return false;
  choice->core = core;
  return true;
}

static void take_one_of(Choice *choice, List cores, bool opens_core) {
  /* The last is taken whether it suits or not, so its libraries need not be loaded before they are asked for. */
  for (size_t at = 0; !choice->cpu_only && at + 1 < cores.count; at++) {
    Core *core = cores.items[at];
    if (is_installed(core) && suits(choice, core) && take(choice, core, opens_core)) return;
  }
  for (size_t left = cores.count; left--;)
    if (take(choice, cores.items[left], opens_core)) return;
  List causes = {0};
  FOR_EACH(const Core, core, cores) list_add(&causes, core->failure);
  choice->failure = text_format("No core of ONNX Runtime loads. %s", text_joined(causes, " "));
}

Choice *choice_make(bool opens_core) {
  Choice *choice = system_allocate(sizeof *choice);
  List added_folders = {0};
  has_begun = true;
  list_added(&added_folders, last_added);
  choice->installation = installation_find(added_folders);
  const char *telemetry_switch = choice->installation.rules->telemetry_switch;
  if (*telemetry_switch) system_set_variable(telemetry_switch, "1");
  read_request(choice);
  List cores = cores_for(&choice->installation, choice->request);
  if (!choice->cpu_only) rank_packs(&cores);
  if (cores.count) take_one_of(choice, cores, opens_core);
  else choice->failure = unknown_request(choice);
  return choice;
}

void choice_try_providers(const Choice *choice) {
  if (!choice->core || choice->cpu_only) return;
  FOR_EACH(Provider, provider, choice->core->providers) provider_try(choice->core, provider);
}

static void log_line(const char *line) { system_print_error(text_format("multiep: %s\n", line)); }

static void log_core(const Choice *choice, const Core *core) {
  if (core->failure) log_line(text_format("Passed over %s: %s", core_title(core), core->failure));
  FOR_EACH(const Provider, provider, core->providers) {
    const char *title = provider->rules->title, *why = provider_failure(provider);
    if (why) log_line(text_format("%s cannot run with %s: %s", title, core_title(core), why));
    else if (core == choice->core && !choice->cpu_only) log_line(text_format("%s can run.", title));
  }
}

void choice_log(const Choice *choice) {
  const char *wanted = system_variable("MULTIEP_LOG");
  if (!wanted || text_equal(text_trimmed(wanted), "0")) return;
  choice_try_providers(choice);
  if (choice->request) log_line(text_format("%s is '%s'.", choice->asker, choice->request));
  if (system_holds_loader_lock()) log_line("A library's initialiser made the first call, so the GPUs could not be asked.");
  FOR_EACH(const char, why, choice->installation.foreign_packs) log_line(why);
  FOR_EACH(const Core, core, choice->installation.cores) log_core(choice, core);
  log_line(choice->core ? text_format("Chose %s: %s", core_title(choice->core), choice->core->path) : choice->failure);
}
