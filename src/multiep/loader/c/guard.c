/* Refuses a session whose model has an operator that its core and its provider cannot run together.
 *
 * The model is scanned before the core sees it. A custom kernel that refuses would need no scan, but to register one is
 * to raise its domain to opset 1000, in every model that the session saves. */
#include <stdatomic.h>

#include "api.h"
#include "model_file.h"
#include "model_scan.h"

/* The slots of two smaller tables, to which ONNX Runtime likewise only appends. */
#define COMPILE_SLOTS(SLOT) \
  SLOT(ReleaseModelCompilationOptions, 0, 22) \
  SLOT(CreateModelCompilationOptionsFromSessionOptions, 1, 22) \
  SLOT(ModelCompilationOptions_SetInputModelPath, 2, 22) \
  SLOT(ModelCompilationOptions_SetInputModelFromBuffer, 3, 22) \
  SLOT(CompileModel, 8, 22) \
  SLOT(ModelCompilationOptions_SetInputModel, 14, 25)
/* The editor cannot give a node a subgraph. So a model that is made there, or a part that is added, is not scanned:
 * the core rejects the generation operators without theirs. */
#define EDITOR_SLOTS(SLOT) \
  SLOT(CreateModelEditorSession, 15, 22) \
  SLOT(CreateModelEditorSessionFromArray, 16, 22) \
  SLOT(FinalizeModelEditorSession, 19, 22)
enum { COMPILE_SLOTS(DECLARE_SLOT) EDITOR_SLOTS(DECLARE_SLOT) SMALL_TABLE_SLOTS = 128 };

typedef struct SmallTable {
  const Function *core;
  Function table[SMALL_TABLE_SLOTS];
  int version;
} SmallTable;

typedef struct Guard {
  const ProviderRules *provider;
  Function next[TABLE_SLOTS]; /* the loader's table as it was before the guard */
  SmallTable compile, editor;
} Guard;

#define GUARD (api_get()->guard)
#define NEXT(slot, ...) CALL(GUARD->next, slot, __VA_ARGS__)

typedef const char *const *Texts;

/* ---- Which sessions have the provider ---- */

/* Options carry this as an entry of their configuration, so that it is in every copy of them and dies with them. */
typedef enum Use { UNUSED, ADDED, BY_POLICY } Use;
static const char *const use_keys[] = {[ADDED] = "multiep.guarded_provider", [BY_POLICY] = "multiep.guarded_policy"};

static bool is_marked(const void *options, Use use) {
  int has = 0;
  if (options)
    api_release(SLOT_ReleaseStatus, NEXT(HasSessionConfigEntry, const void *, const char *, int *)(options, use_keys[use], &has));
  return has;
}

static Use use_of(const void *options) {
  return is_marked(options, ADDED) ? ADDED : is_marked(options, BY_POLICY) ? BY_POLICY : UNUSED;
}

/* Takes the status of the call that may have added the provider. */
static OrtStatus *marked(OrtStatus *status, void *options, Use use) {
  if (status || use == UNUSED || is_marked(options, use)) return status;
  return NEXT(AddSessionConfigEntry, void *, const char *, const char *)(options, use_keys[use], GUARD->provider->name);
}

static Use use_by_name(const char *name) {
  const Provider *provider = name ? core_provider(api_get()->choice->core, name) : NULL;
  return provider && provider->rules == GUARD->provider ? ADDED : UNUSED;
}

static Use use_by_devices(const void *const *devices, size_t count) {
  typedef const char *(*NameOf)(const void *device);
  while (count--)
    if (text_equal(((NameOf)GUARD->next[SLOT_EpDevice_EpName])(devices[count]), GUARD->provider->listed_as)) return ADDED;
  return UNUSED;
}

/* A policy picks among the devices that the environment has when the session is made. */
static bool has_provider(Use use, const void *env) {
  const void *const *devices = NULL;
  size_t count = 0;
  if (use == BY_POLICY && env)
    api_release(SLOT_ReleaseStatus, NEXT(GetEpDevices, const void *, const void *const **, size_t *)(env, &devices, &count));
  return use == ADDED || use_by_devices(devices, count) == ADDED;
}

#define MARKING(slot, use, arguments, ...) \
  static OrtStatus *guarded_##slot(void *options, __VA_ARGS__) { \
    OrtStatus *status = NEXT(slot, void *, __VA_ARGS__) arguments; \
    return marked(status, options, status ? UNUSED : use); \
  }

static Use use_by_policy(int policy) {
  enum { PREFER_GPU = 3, MAX_PERFORMANCE = 4, LAST_KNOWN = 6 }; /* the other known ones pick an NPU or the CPU */
  return policy == PREFER_GPU || policy == MAX_PERFORMANCE || policy > LAST_KNOWN ? BY_POLICY : UNUSED;
}

MARKING(SessionOptionsAppendExecutionProvider_CUDA, use_by_name("cuda"), (options, settings), const void *settings)
MARKING(SessionOptionsAppendExecutionProvider_CUDA_V2, use_by_name("cuda"), (options, settings), const void *settings)
MARKING(SessionOptionsAppendExecutionProvider, use_by_name(name), (options, name, keys, values, count), const char *name,
        Texts keys, Texts values, size_t count)
MARKING(SessionOptionsAppendExecutionProvider_V2, use_by_devices(devices, device_count),
        (options, env, devices, device_count, keys, values, count), void *env, const void *const *devices,
        size_t device_count, Texts keys, Texts values, size_t count)
MARKING(SessionOptionsSetEpSelectionPolicy, use_by_policy(policy), (options, policy), int policy)
MARKING(SessionOptionsSetEpSelectionPolicyDelegate, BY_POLICY, (options, pick, state), Function pick, void *state)

/* ---- Which models are refused ---- */

typedef struct Model {
  const PathLetter *path; /* or else it is these bytes */
  ModelBytes bytes;
} Model;

/* A finding is one of the refused operators, NULL for none, or one of these. */
static const char not_a_file[] = "it is no ordinary file. Pass its bytes instead.";
static const char in_a_package[] = "it is in a model package. Pass the path of its own file instead.";

static const char *finding_in(Model model, bool every_function) {
  if (model.path && !model_map(model.path, &model.bytes)) return not_a_file;
  const char *found = find_operator(model.bytes.data, model.bytes.size, GUARD->provider->refused_operators, every_function);
  if (model.path) model_unmap(model.bytes);
  return found;
}

static OrtStatus *refusal_for(const char *finding) {
  if (!finding) return NULL;
  const ProviderRules *provider = GUARD->provider;
  char *message = finding == not_a_file || finding == in_a_package
                      ? text_format("This package cannot run every operator with %s, and the model cannot be checked: %s",
                                    provider->title, finding)
                      : text_format("The model has the operator %s, which this package cannot run with %s: its core and "
                                    "that provider were compiled differently. %s",
                                    finding, provider->title, provider->refusal_advice);
  OrtStatus *status = api_error(message);
  system_release(message);
  return status;
}

static OrtStatus *check(Model model, Use use, const void *env) {
  return has_provider(use, env) ? refusal_for(finding_in(model, false)) : NULL;
}

#define CHECKING(slot, model, arguments, ...) \
  static OrtStatus *guarded_##slot(const void *env, __VA_ARGS__, void **session) { \
    OrtStatus *refusal = check(model, use_of(options), env); \
    if (refusal && session) *session = NULL; \
    return refusal ? refusal : NEXT(slot, const void *, __VA_ARGS__, void **) arguments; \
  }
#define AT_PATH ((Model){.path = path})
#define IN_ARRAY ((Model){.bytes = {data, size}})

CHECKING(CreateSession, AT_PATH, (env, path, options, session), const PathLetter *path, const void *options)
CHECKING(CreateSessionFromArray, IN_ARRAY, (env, data, size, options, session), const void *data, size_t size,
         const void *options)
CHECKING(CreateSessionWithPrepackedWeightsContainer, AT_PATH, (env, path, options, weights, session),
         const PathLetter *path, const void *options, void *weights)
CHECKING(CreateSessionFromArrayWithPrepackedWeightsContainer, IN_ARRAY, (env, data, size, options, weights, session),
         const void *data, size_t size, const void *options, void *weights)

/* ---- Notes on the core's objects, where the model and the providers come in separate calls ---- */

typedef struct Note {
  const void *object;
  Use use;             /* of a compilation */
  Model model;         /* of a compilation; the note owns the path */
  const char *finding; /* of an editor's session */
  const void *env;     /* of an editor's session */
  struct Note *next;
} Note;

static Note *notes;
static atomic_flag notes_lock = ATOMIC_FLAG_INIT; /* it is held for a walk of the list alone */

/* Returns an object's note, or NULL. Its caller has the object, so no other thread removes the note meanwhile. */
static Note *note_of(const void *object, bool removes) {
  while (atomic_flag_test_and_set(&notes_lock)) continue;
  Note **link = &notes;
  while (*link && (*link)->object != object) link = &(*link)->next;
  Note *note = *link;
  if (note && removes) *link = note->next;
  atomic_flag_clear(&notes_lock);
  return note;
}

static void add_note(Note content) {
  Note *note = system_allocate(sizeof *note);
  *note = content;
  while (atomic_flag_test_and_set(&notes_lock)) continue;
  note->next = notes;
  notes = note;
  atomic_flag_clear(&notes_lock);
}

static void forget(const void *object) {
  Note *note = note_of(object, true);
  if (note) system_release((void *)note->model.path);
  system_release(note);
}

/* ---- The compile API ---- */

#define COMPILER(slot, ...) CALL(GUARD->compile.core, slot, __VA_ARGS__)

static OrtStatus *create_compilation(const void *env, const void *options, void **compilation) {
  OrtStatus *status =
      COMPILER(CreateModelCompilationOptionsFromSessionOptions, const void *, const void *, void **)(env, options, compilation);
  if (!status && use_of(options) != UNUSED) add_note((Note){.object = *compilation, .use = use_of(options)});
  return status;
}

static void release_compilation(void *compilation) {
  forget(compilation);
  ((void (*)(void *))GUARD->compile.core[SLOT_ReleaseModelCompilationOptions])(compilation);
}

static const PathLetter *copy_of(const PathLetter *path) {
  size_t length = 0;
  while (path[length]) length++;
  PathLetter *copy = system_allocate((length + 1) * sizeof *copy);
  while (length--) copy[length] = path[length];
  return copy;
}

/* Takes the status of the call that set it. The model is read at the compile, as the core does. */
static OrtStatus *note_input(OrtStatus *status, const void *compilation, Model model) {
  Note *note = status ? NULL : note_of(compilation, false);
  if (!note) return status;
  system_release((void *)note->model.path);
  note->model = (Model){model.path ? copy_of(model.path) : NULL, model.bytes};
  return NULL;
}

static OrtStatus *set_input_path(void *compilation, const PathLetter *path) {
  OrtStatus *status = COMPILER(ModelCompilationOptions_SetInputModelPath, void *, const PathLetter *)(compilation, path);
  return note_input(status, compilation, AT_PATH);
}

static OrtStatus *set_input_bytes(void *compilation, const void *data, size_t size) {
  OrtStatus *status =
      COMPILER(ModelCompilationOptions_SetInputModelFromBuffer, void *, const void *, size_t)(compilation, data, size);
  return note_input(status, compilation, IN_ARRAY);
}

static OrtStatus *set_input_model(void *compilation, const void *model) {
  OrtStatus *status = COMPILER(ModelCompilationOptions_SetInputModel, void *, const void *)(compilation, model);
  return note_input(status, compilation, (Model){0});
}

static OrtStatus *compile_model(const void *env, const void *compilation) {
  const Note *note = note_of(compilation, false);
  OrtStatus *refusal = note ? check(note->model, note->use, env) : NULL;
  return refusal ? refusal : COMPILER(CompileModel, const void *, const void *)(env, compilation);
}

/* ---- The model editor, whose sessions get their providers only when they are finished ---- */

#define EDITOR(slot, ...) CALL(GUARD->editor.core, slot, __VA_ARGS__)

/* The model is loaded by now. Nodes that are added to it may call any of its functions. */
static OrtStatus *note_session(OrtStatus *status, void **session, const void *env, Model model) {
  const char *finding = status ? NULL : finding_in(model, true);
  if (finding) add_note((Note){.object = *session, .finding = finding, .env = env});
  return status;
}

static OrtStatus *edit_path(const void *env, const PathLetter *path, const void *options, void **session) {
  OrtStatus *status =
      EDITOR(CreateModelEditorSession, const void *, const PathLetter *, const void *, void **)(env, path, options, session);
  return note_session(status, session, env, AT_PATH);
}

static OrtStatus *edit_bytes(const void *env, const void *data, size_t size, const void *options, void **session) {
  OrtStatus *status = EDITOR(CreateModelEditorSessionFromArray, const void *, const void *, size_t, const void *,
                             void **)(env, data, size, options, session);
  return note_session(status, session, env, IN_ARRAY);
}

static OrtStatus *finish_editing(void *session, const void *options, void *weights) {
  const Note *note = note_of(session, false);
  if (note && has_provider(use_of(options), note->env)) return refusal_for(note->finding);
  return EDITOR(FinalizeModelEditorSession, void *, const void *, void *)(session, options, weights);
}

static void guarded_ReleaseSession(void *session) {
  forget(session);
  ((void (*)(void *))GUARD->next[SLOT_ReleaseSession])(session);
}

/* ---- Model packages, of which the core picks a file and does not say which ---- */

static _Atomic(Function) core_package_options;

static OrtStatus *create_package_options(const void *env, const void *options, void **made) {
  if (has_provider(use_of(options), env)) return refusal_for(in_a_package);
  return ((OrtStatus * (*)(const void *, const void *, void **)) core_package_options)(env, options, made);
}

static Function guarded_GetExperimentalFunction(const char *name) {
  const Function function = ((Function(*)(const char *))GUARD->next[SLOT_GetExperimentalFunction])(name);
  /* The name of such a function changes with its parameters. */
  if (!function || !text_equal(name, "OrtModelPackageApi_CreateModelPackageOptionsFromSessionOptions_SinceV28")) return function;
  core_package_options = function;
  return (Function)create_package_options;
}

/* ---- The tables ---- */

static const Function *guarded_GetCompileApi(void) { return GUARD->compile.core ? GUARD->compile.table : NULL; }

static const Function *guarded_GetModelEditorApi(void) { return GUARD->editor.core ? GUARD->editor.table : NULL; }

static void copy_small_table(SmallTable *copy, const Api *api, int getter) {
  const Function *core = ((const Function *(*)(void))api->core[getter])(); /* a minimal build has none */
  const size_t slots = core ? system_readable(core, sizeof copy->table) / sizeof *core : 0;
  for (size_t slot = 0; slot < slots; slot++) copy->table[slot] = core[slot];
  copy->core = slots ? core : NULL;
  copy->version = api->version;
}

static void wrap_small_tables(Api *api, SmallTable *compile, SmallTable *editor) {
  copy_small_table(compile, api, SLOT_GetCompileApi);
  WRAP(compile, CreateModelCompilationOptionsFromSessionOptions, create_compilation);
  WRAP(compile, ReleaseModelCompilationOptions, release_compilation);
  WRAP(compile, ModelCompilationOptions_SetInputModelPath, set_input_path);
  WRAP(compile, ModelCompilationOptions_SetInputModelFromBuffer, set_input_bytes);
  WRAP(compile, ModelCompilationOptions_SetInputModel, set_input_model);
  WRAP(compile, CompileModel, compile_model);
  copy_small_table(editor, api, SLOT_GetModelEditorApi);
  WRAP(editor, CreateModelEditorSession, edit_path);
  WRAP(editor, CreateModelEditorSessionFromArray, edit_bytes);
  WRAP(editor, FinalizeModelEditorSession, finish_editing);
}

void guard_sessions(Api *api) {
  const ProviderRules *guarded = NULL; /* a core takes only one provider from another package */
  FOR_EACH(const ProviderRules, provider, api->choice->core->rules->providers)
    if (provider->refused_operators.count) guarded = provider;
  if (!guarded) return;
  Guard *guard = api->guard = system_allocate(sizeof *guard);
  guard->provider = guarded;
  for (size_t slot = 0; slot < TABLE_SLOTS; slot++) guard->next[slot] = api->table[slot];
  if (api->version >= SINCE_GetCompileApi) wrap_small_tables(api, &guard->compile, &guard->editor);
#define WRAP_GUARDED(slot) WRAP(api, slot, guarded_##slot)
  WRAP_GUARDED(SessionOptionsAppendExecutionProvider_CUDA);
  WRAP_GUARDED(SessionOptionsAppendExecutionProvider_CUDA_V2);
  WRAP_GUARDED(SessionOptionsAppendExecutionProvider);
  WRAP_GUARDED(SessionOptionsAppendExecutionProvider_V2);
  WRAP_GUARDED(SessionOptionsSetEpSelectionPolicy);
  WRAP_GUARDED(SessionOptionsSetEpSelectionPolicyDelegate);
  WRAP_GUARDED(CreateSession);
  WRAP_GUARDED(CreateSessionFromArray);
  WRAP_GUARDED(CreateSessionWithPrepackedWeightsContainer);
  WRAP_GUARDED(CreateSessionFromArrayWithPrepackedWeightsContainer);
  WRAP_GUARDED(ReleaseSession);
  WRAP_GUARDED(GetCompileApi);
  WRAP_GUARDED(GetModelEditorApi);
  WRAP_GUARDED(GetExperimentalFunction);
}
