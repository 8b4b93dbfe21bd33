/* The EP of one session: it claims nodes, and compiles each claim into a kernel. */
#include "plugin.h"

typedef struct {
  OrtEp base;        /* first, so that ONNX Runtime's pointer to it is also one to the whole */
  size_t node_limit; /* the option of that name; it helps to find the node at which results go wrong */
  size_t claimed;
} Provider;

static const char *ORT_API_CALL get_name(const OrtEp *self) { return EP_NAME; }

/* Each node is a claim of its own. To fuse several into one kernel, pass them in one call. */
static OrtStatus *claim(Provider *provider, const OrtNode *node, OrtEpGraphSupportInfo *claims) {
  bool supported;
  TRY(mul_supports(node, &supported));
  if (!supported || provider->claimed == provider->node_limit) return NULL;
  provider->claimed++;
  /* Constants then arrive as inputs at run time, like all other values. */
  OrtNodeFusionOptions options = {.ort_version_supported = NEEDED_API, .drop_constant_initializers = false};
  return ort_ep->EpGraphSupportInfo_AddNodesToFuse(claims, &node, 1, &options);
}

static OrtStatus *ORT_API_CALL get_capability(OrtEp *self, const OrtGraph *graph, OrtEpGraphSupportInfo *claims) {
  size_t count;
  TRY(ort->Graph_GetNumNodes(graph, &count));
  if (count == 0) return NULL;
  const OrtNode **nodes = calloc(count, sizeof *nodes);
  if (!nodes) return out_of_memory();
  OrtStatus *status = ort->Graph_GetNodes(graph, nodes, count);
  for (size_t i = 0; i < count && !status; i++) status = claim((Provider *)self, nodes[i], claims);
  free((void *)nodes);
  return status;
}

static void ORT_API_CALL release_kernels(OrtEp *self, OrtNodeComputeInfo **kernels, size_t count) {
  for (size_t i = 0; i < count; i++) {
    mul_release(kernels[i]);
    kernels[i] = NULL;
  }
}

/* graphs[i] holds the nodes of one claim, and fused[i] is the node that takes their place in the model. */
static OrtStatus *ORT_API_CALL compile(OrtEp *self, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                                       OrtNodeComputeInfo **kernels, OrtNode **context_nodes) {
  for (size_t i = 0; i < count; i++) {
    const OrtNode *node;
    OrtStatus *status = ort->Graph_GetNodes(graphs[i], &node, 1);
    if (!status) status = mul_compile(node, fused[i], &kernels[i]);
    if (status) {
      release_kernels(self, kernels, i);
      return status;
    }
  }
  return NULL;
}

static OrtStatus *read_node_limit(const OrtSessionOptions *options, size_t *limit) {
  const char *key = EP_OPTION_PREFIX "node_limit";
  int given;
  *limit = SIZE_MAX;
  TRY(ort->HasSessionConfigEntry(options, key, &given));
  if (!given) return NULL;
  char text[32], *end;
  size_t size = sizeof text;
  TRY(ort->GetSessionConfigEntry(options, key, text, &size));
  *limit = (size_t)strtoull(text, &end, 10);
  if (text[0] < '0' || text[0] > '9' || *end)
    return ort->CreateStatus(ORT_INVALID_ARGUMENT, "node_limit must be a whole number, 0 or more");
  return NULL;
}

OrtStatus *provider_create(const OrtSessionOptions *options, OrtEp **out) {
  size_t limit;
  TRY(read_node_limit(options, &limit));
  Provider *provider = malloc(sizeof *provider);
  if (!provider) return out_of_memory();
  *provider = (Provider){
      .base =
          {
              .ort_version_supported = NEEDED_API,
              .GetName = get_name,
              .GetCapability = get_capability,
              .Compile = compile,
              .ReleaseNodeComputeInfos = release_kernels,
          },
      .node_limit = limit,
  };
  *out = &provider->base;
  return NULL;
}

void provider_release(OrtEp *ep) { free(ep); }
