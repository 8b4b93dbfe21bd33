/* What the loader exports: a core's own functions, and four of its own. compile.py lists them for the linker. */
#include <stdatomic.h>

#include "api.h"
#include "refusals.h"

#ifdef _WIN32
#define EXPORT
#else
#define EXPORT __attribute__((visibility("default")))
#endif

/* ---- ONNX Runtime's ---- */

static const Function *get_api(uint32_t version) {
  const bool is_served = version >= 1 && version <= (uint32_t)version_part(own_rules()->ort, 1);
  if (!api_if_ready() && system_holds_loader_lock()) return is_served ? deferred_table() : NULL;
  const Api *api = api_get();
  return !api->base || api->base->GetApi(version) ? api->table : NULL;
}

static const char *get_version_string(void) {
  const Api *api = api_if_ready();
  return api && api->base ? api->base->GetVersionString() : own_rules()->ort;
}

EXPORT const OrtApiBase *OrtGetApiBase(void) {
  static const OrtApiBase base = {get_api, get_version_string};
  return &base;
}

#define PLAIN_NAME(suffix) "OrtSessionOptionsAppendExecutionProvider" #suffix

static OrtStatus *not_in_core(const char *export) {
  char *message = text_format("This build of ONNX Runtime has no %s. Use a package whose target names that provider.", export);
  OrtStatus *status = api_error(message);
  system_release(message);
  return status;
}

/* Defines an export that passes its arguments on to the core's, unless the EP is refused. */
#define PLAIN_OR(otherwise, suffix, provider, arguments, ...) \
  EXPORT OrtStatus *OrtSessionOptionsAppendExecutionProvider##suffix(__VA_ARGS__) { \
    OrtStatus *refusal = api_refusal(provider); \
    if (refusal) return refusal; \
    const Function own = system_function(api_get()->choice->library, PLAIN_NAME(suffix)); \
    return own ? ((OrtStatus * (*)(__VA_ARGS__)) own)arguments : otherwise; \
  }
#define PLAIN(suffix, ...) PLAIN_OR(not_in_core(PLAIN_NAME(suffix)), suffix, __VA_ARGS__)

PLAIN(_CPU, "cpu", (options, use_arena), void *options, int use_arena)

#ifdef __APPLE__
PLAIN(_CoreML, "coreml", (options, flags), void *options, uint32_t flags)
#else

/* A core that takes a provider from another package lacks its export, and has the slots for its options. */
static OrtStatus *append_by_options(void *options, int device, int create, int update, int append, int release) {
  typedef OrtStatus *(*Update)(void *, const char *const *, const char *const *, size_t);
  const Function *table = api_get()->table;
  const char *key = "device_id";
  char *number = text_format("%d", device);
  void *settings = NULL;
  OrtStatus *status = ((OrtStatus * (*)(void **)) table[create])(&settings);
  if (!status) status = ((Update)table[update])(settings, &key, (const char *const *)&number, 1);
  if (!status) status = ((OrtStatus * (*)(void *, const void *)) table[append])(options, settings);
  api_release(release, settings);
  system_release(number);
  return status;
}

#define BY_OPTIONS(word) \
  append_by_options(options, device, SLOT_Create##word##ProviderOptions, SLOT_Update##word##ProviderOptions, \
                    SLOT_SessionOptionsAppendExecutionProvider_##word##_V2, SLOT_Release##word##ProviderOptions)

PLAIN_OR(BY_OPTIONS(CUDA), _CUDA, "cuda", (options, device), void *options, int device)
PLAIN_OR(BY_OPTIONS(TensorRT), _Tensorrt, "tensorrt", (options, device), void *options, int device)
PLAIN(_OpenVINO, "openvino", (options, device_type), void *options, const char *device_type)
PLAIN(_Dnnl, "dnnl", (options, use_arena), void *options, int use_arena)
PLAIN(_MIGraphX, "migraphx", (options, device), void *options, int device)
PLAIN(_ROCM, "rocm", (options, device), void *options, int device)
#endif

#ifdef _WIN32
PLAIN(_DML, "dml", (options, device), void *options, int device)
PLAIN(Ex_DML, "dml", (options, device, queue), void *options, void *device, void *queue)
#endif

/* ---- The loader's own ---- */

/* Returns the choice of the open core. If none is open, it chooses without opening one. */
static Choice *choice_so_far(void) {
  static _Atomic(Choice *) unopened;
  const Api *api = api_if_ready();
  Choice *first = api ? api->choice : unopened;
  if (first) return first;
  Choice *choice = choice_make(false);
  if (!atomic_compare_exchange_strong(&unopened, &first, choice)) return first;
  choice_log(choice);
  return choice;
}

/* Does what MULTIEP_CORE does, and overrides it. Returns 1, or 0 if the name is unknown or a core is chosen already. */
EXPORT int MultiepSetCore(const char *name) { return choice_set_request(name); }

/* Adds a folder of vendor libraries. Returns 1, or 0 if it is not absolute or a core is chosen already. */
EXPORT int MultiepAddSearchPath(const char *utf8_folder) { return choice_add_folder(utf8_folder); }

/* Chooses a core and loads its vendor libraries, but does not open it. Returns its name, or NULL if there is none. */
EXPORT const char *MultiepChooseCore(void) {
  const Choice *choice = choice_so_far();
  choice_try_providers(choice);
  return choice->core ? choice->core->rules->name : NULL;
}

/* Returns NULL if an EP of this package can run, or else the cause and the fix. For "cpu", why there is no core. */
EXPORT const char *MultiepWhyNot(const char *provider) {
  Choice *choice = choice_so_far();
  const char *name = provider ? provider : "cpu", *why = refusal_of(choice, name);
  if (why || is_cpu(name) || core_provider(choice->core, name)) return why;
  return "This package's target names no such execution provider. Use one that does.";
}
