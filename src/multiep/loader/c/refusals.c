#include "refusals.h"

#include <stdatomic.h>

#include "system.h"

/* The EPs that a core may offer though their library is absent. It would then fail with the system's bare code. */
typedef struct KnownProvider {
  const char *name, *title, *listed_as, *library;
} KnownProvider;

static const KnownProvider known_providers[] = {
    {"cuda", "CUDA", "CUDAExecutionProvider", LIBRARY_FILE("onnxruntime_providers_cuda")},
    {"tensorrt", "TensorRT", "TensorrtExecutionProvider", LIBRARY_FILE("onnxruntime_providers_tensorrt")},
    {"dml", "DirectML", "DmlExecutionProvider", LIBRARY_FILE("DirectML")},
    {"openvino", "OpenVINO", "OpenVINOExecutionProvider", LIBRARY_FILE("onnxruntime_providers_openvino")},
    {"dnnl", "oneDNN", "DnnlExecutionProvider", LIBRARY_FILE("onnxruntime_providers_dnnl")},
    {"migraphx", "MIGraphX", "MIGraphXExecutionProvider", LIBRARY_FILE("onnxruntime_providers_migraphx")},
    {"rocm", "ROCm", "ROCMExecutionProvider", LIBRARY_FILE("onnxruntime_providers_rocm")},
    {"NvTensorRtRtx", "TensorRT-RTX", "NvTensorRTRTXExecutionProvider", LIBRARY_FILE("onnxruntime_providers_nv_tensorrt_rtx")},
    {"vitisai", "Vitis AI", "VitisAIExecutionProvider", LIBRARY_FILE("onnxruntime_providers_vitisai")},
#ifdef _WIN32 /* elsewhere it needs no shader compiler, and so no file */
    {"webgpu", "WebGPU", "WebGpuExecutionProvider", LIBRARY_FILE("dxcompiler")},
#endif
};

typedef struct Refusal {
  const char *name, *text;
  struct Refusal *next;
} Refusal;

static const KnownProvider *known_provider(const char *name) {
  for (const KnownProvider *known = known_providers; known < known_providers + COUNT(known_providers); known++)
    if (text_equal_in_any_case(name, known->name) || text_equal_in_any_case(name, known->title) ||
        text_equal_in_any_case(name, known->listed_as))
      return known;
  return NULL;
}

bool is_known_provider(const char *name) { return known_provider(name) != NULL; }

static const char *why_another_core(const Choice *choice, const Provider *wanted) {
  if (choice->request)
    return text_format("%s is '%s', which chose %s, and that lacks it. Set it to '%s'.", choice->asker, choice->request,
                       core_title(choice->core), wanted->rules->name);
  return text_format("this process uses %s, which lacks it, and a process has only one core. Set MULTIEP_CORE=%s.",
                     core_title(choice->core), wanted->rules->name);
}

/* Returns why no core that has the provider was taken, or NULL if none has it. */
static const char *why_not_taken(const Choice *choice, const char *name) {
  List causes = {0};
  FOR_EACH(const Core, core, choice->installation.cores) {
    const Provider *provider = core_provider(core, name);
    if (!provider) continue;
    const char *cause = core->failure ? core->failure : provider_failure(provider);
    if (!cause) cause = provider_failure(core->providers.items[0]);
    if (!cause) return why_another_core(choice, provider);
    if (core->pack) cause = text_format("with %s, %s", core_title(core), cause);
    if (!list_has_text(causes, cause)) list_add(&causes, cause);
  }
  return causes.count ? text_joined(causes, " Also, ") : NULL;
}

/* For an EP that no rules name. If somebody has put its library beside the core, the core may try it. */
static const char *why_not_installed(const Choice *choice, const KnownProvider *known) {
  const Installation *installation = &choice->installation;
  if (*installation->rules->pack_family) {
    List sentences = {0};
    list_add(&sentences, text_format("no pack that has it is installed. Unpack one into a folder of its own in %s, and "
                                     "start the program again.",
                                     path_join(installation->folder, "packs")));
    list_extend(&sentences, installation->foreign_packs);
    return text_joined(sentences, " ");
  }
  if (system_has_file(path_join(path_folder(choice->core->path), known->library))) return NULL;
  return text_format("this package was made without it. Use one whose target names %s.", known->name);
}

static const char *title_of(const Choice *choice, const char *name) {
  FOR_EACH(const Core, core, choice->installation.cores) {
    const Provider *provider = core_provider(core, name);
    if (provider) return provider->rules->title;
  }
  return known_provider(name) ? known_provider(name)->title : name;
}

static const char *work_out(const Choice *choice, const char *name, const char *cause) {
  if (choice->cpu_only) cause = text_format("%s is '%s'. Unset it.", choice->asker, choice->request);
  if (!cause) cause = why_not_taken(choice, name);
  if (!cause && known_provider(name)) cause = why_not_installed(choice, known_provider(name));
  return cause ? text_format("%s is not available: %s", title_of(choice, name), cause) : NULL;
}

const char *refusal_of(Choice *choice, const char *name) {
  if (!choice->core) return choice->failure;
  if (is_cpu(name)) return NULL;
  Provider *provider = choice->cpu_only ? NULL : core_provider(choice->core, name);
  const char *cause = provider ? provider_try(choice->core, provider) : NULL;
  if (provider && !cause) return NULL;
  for (const Refusal *earlier = choice->refusals; earlier; earlier = earlier->next)
    if (text_equal(earlier->name, name)) return earlier->text;
  Refusal *refusal = system_allocate(sizeof *refusal);
  *refusal = (Refusal){.name = text_format("%s", name), .text = work_out(choice, name, cause), .next = choice->refusals};
  while (!atomic_compare_exchange_weak(&choice->refusals, &refusal->next, refusal)) continue;
  return refusal->text;
}
