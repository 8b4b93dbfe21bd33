/* The one kernel: ONNX's Mul on float tensors, with broadcasting. */
#include "plugin.h"

#define MAX_RANK 8

typedef struct {
  OrtNodeComputeInfo base; /* first, so that ONNX Runtime's pointer to it is also one to the whole */
  size_t input_of[2];      /* for each factor, its place among the fused node's inputs */
} Kernel;

/* The shape is padded with ones on the left, so that the axes of two factors line up as broadcasting wants. */
typedef struct {
  const float *data;
  size_t rank;
  int64_t shape[MAX_RANK];
  int64_t step[MAX_RANK]; /* 0 along an axis on which it repeats */
} Factor;

static OrtStatus *is_float_tensor(const OrtValueInfo *value, bool *answer) {
  const OrtTypeInfo *type;
  const OrtTensorTypeAndShapeInfo *tensor = NULL;
  ONNXTensorElementDataType element;
  size_t rank;
  *answer = false;
  TRY(ort->GetValueInfoTypeInfo(value, &type));
  if (type) TRY(ort->CastTypeInfoToTensorInfo(type, &tensor));
  if (!tensor) return NULL;
  TRY(ort->GetTensorElementType(tensor, &element));
  TRY(ort->GetDimensionsCount(tensor, &rank));
  *answer = element == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT && rank <= MAX_RANK;
  return NULL;
}

OrtStatus *mul_supports(const OrtNode *node, bool *supported) {
  const char *domain, *type;
  int since;
  *supported = false;
  TRY(ort->Node_GetDomain(node, &domain));
  TRY(ort->Node_GetOperatorType(node, &type));
  TRY(ort->Node_GetSinceVersion(node, &since));
  if (domain[0] || strcmp(type, "Mul") || since < 7) return NULL; /* earlier opsets broadcast by other rules */
  const OrtValueInfo *factors[2];
  TRY(ort->Node_GetInputs(node, factors, 2));
  TRY(is_float_tensor(factors[0], supported));
  return *supported ? is_float_tensor(factors[1], supported) : NULL;
}

static OrtStatus *read_factor(OrtKernelContext *context, size_t index, Factor *factor) {
  const OrtValue *value;
  OrtTensorTypeAndShapeInfo *info;
  TRY(ort->KernelContext_GetInput(context, index, &value));
  TRY(ort->GetTensorData(value, (const void **)&factor->data));
  TRY(ort->GetTensorTypeAndShape(value, &info));
  for (int axis = 0; axis < MAX_RANK; axis++) factor->shape[axis] = 1;
  OrtStatus *status = ort->GetDimensionsCount(info, &factor->rank);
  if (!status && factor->rank > MAX_RANK) status = ort->CreateStatus(ORT_NOT_IMPLEMENTED, "Mul has too many axes");
  if (!status) status = ort->GetDimensions(info, factor->shape + MAX_RANK - factor->rank, factor->rank);
  ort->ReleaseTensorTypeAndShapeInfo(info);

  int64_t step = 1;
  for (int axis = MAX_RANK - 1; axis >= 0; axis--) {
    factor->step[axis] = factor->shape[axis] == 1 ? 0 : step;
    step *= factor->shape[axis];
  }
  return status;
}

/* Writes the part of the product from this axis on, and returns its end. */
static float *multiply(const int64_t *shape, int axis, const Factor *a, const float *x, const Factor *b, const float *y,
                       float *out) {
  for (int64_t i = 0; i < shape[axis]; i++, x += a->step[axis], y += b->step[axis]) {
    if (axis == MAX_RANK - 1)
      *out++ = *x * *y;
    else
      out = multiply(shape, axis + 1, a, x, b, y, out);
  }
  return out;
}

/* Several threads may be in here at once, so it changes nothing but its output. */
static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *self, void *state, OrtKernelContext *context) {
  const Kernel *kernel = (const Kernel *)self;
  Factor a, b;
  TRY(read_factor(context, kernel->input_of[0], &a));
  TRY(read_factor(context, kernel->input_of[1], &b));

  int64_t shape[MAX_RANK];
  bool is_empty = false;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (a.shape[axis] != b.shape[axis] && a.shape[axis] != 1 && b.shape[axis] != 1)
      return ort->CreateStatus(ORT_INVALID_ARGUMENT, "the shapes of Mul's inputs do not broadcast");
    shape[axis] = a.shape[axis] == 1 ? b.shape[axis] : a.shape[axis];
    is_empty |= shape[axis] == 0;
  }
  size_t rank = a.rank > b.rank ? a.rank : b.rank;
  OrtValue *product;
  void *out;
  TRY(ort->KernelContext_GetOutput(context, 0, shape + MAX_RANK - rank, rank, &product));
  TRY(ort->GetTensorMutableData(product, &out));
  if (!is_empty) multiply(shape, 0, &a, a.data, &b, b.data, out);
  return NULL;
}

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *self, OrtNodeComputeContext *context, void **state) {
  *state = NULL; /* all that compute needs is in the kernel */
  return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *self, void *state) {}

/* The fused node lists each value once, and in an order of its own: for x * x it has one input. */
static OrtStatus *find_input(const OrtNode *fused, const OrtValueInfo *factor, size_t *index) {
  const OrtValueInfo *inputs[2];
  const char *wanted, *name;
  size_t count;
  TRY(ort->GetValueInfoName(factor, &wanted));
  TRY(ort->Node_GetNumInputs(fused, &count));
  TRY(ort->Node_GetInputs(fused, inputs, 2));
  for (*index = 0; *index < count; ++*index) {
    TRY(ort->GetValueInfoName(inputs[*index], &name));
    if (!strcmp(name, wanted)) return NULL;
  }
  return ort->CreateStatus(ORT_EP_FAIL, "a factor of Mul is no input of its fused node");
}

OrtStatus *mul_compile(const OrtNode *node, const OrtNode *fused, OrtNodeComputeInfo **out) {
  Kernel made = {.base = {
                     .ort_version_supported = NEEDED_API,
                     .CreateState = create_state,
                     .Compute = compute,
                     .ReleaseState = release_state,
                 }};
  const OrtValueInfo *factors[2];
  TRY(ort->Node_GetInputs(node, factors, 2));
  for (int i = 0; i < 2; i++) TRY(find_input(fused, factors[i], &made.input_of[i]));
  Kernel *kernel = malloc(sizeof *kernel);
  if (!kernel) return out_of_memory();
  *kernel = made;
  *out = &kernel->base;
  return NULL;
}

void mul_release(OrtNodeComputeInfo *kernel) { free(kernel); }
