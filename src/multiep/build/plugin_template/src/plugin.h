/* What the parts of the @name@ plugin share. */
#ifndef PLUGIN_H
#define PLUGIN_H

/* ONNX Runtime's header spells this in a way that MinGW knows only outside strict ISO C. */
#if defined(__MINGW32__) && !defined(_stdcall)
#define _stdcall __stdcall
#endif
#include <onnxruntime_c_api.h>

#define EP_NAME "@ep_name@"
#define EP_VENDOR "@name@"
#define EP_VERSION "0.1.0"
/* ONNX Runtime keeps an EP's options among the session's, under its name in lower case. */
#define EP_OPTION_PREFIX "ep.@ep_name_lower@."

/* The plugin asks for this version of the C API and fills in this version's callbacks, whatever headers it is compiled
 * with. So one binary loads in ONNX Runtime 1.23 and in every later release. Raise it before you use a later function:
 * an older release has no such entry in its table. */
#define NEEDED_API 23

/* Returns a failed status to the caller, who then owns it. */
#define TRY(call)                \
  do {                           \
    OrtStatus *failure = (call); \
    if (failure) return failure; \
  } while (0)

/* The plugin links against nothing of ONNX Runtime's. These tables, set in CreateEpFactories, are its only way in. */
extern const OrtApi *ort;
extern const OrtEpApi *ort_ep;

static inline OrtStatus *out_of_memory(void) { return ort->CreateStatus(ORT_FAIL, EP_NAME " is out of memory"); }

/* provider.c */
OrtStatus *provider_create(const OrtSessionOptions *options, OrtEp **out);
void provider_release(OrtEp *ep);

/* mul.c */
OrtStatus *mul_supports(const OrtNode *node, bool *supported);
OrtStatus *mul_compile(const OrtNode *node, const OrtNode *fused, OrtNodeComputeInfo **out);
void mul_release(OrtNodeComputeInfo *kernel);

#endif
