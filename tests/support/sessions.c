/* sessions CORE ORDERS: makes and runs one session for each line of the file ORDERS, and prints one line for each.
 *
 * A line is `WAY PROVIDER MODEL`. Every input of a model must have a default. The answer is `ok`, with the values of
 * a small float output, or `error` and the message. The way `list` prints the available providers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#ifndef _Frees_ptr_opt_
#define _Frees_ptr_opt_
#endif
#define OPEN(path) LoadLibraryExA(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH)
#define FIND(name) (void (*)(void)) GetProcAddress(core, name)
#else
#include <dlfcn.h>
#define OPEN(path) dlopen(path, RTLD_NOW)
#define FIND(name) (void (*)(void)) dlsym(core, name)
#endif
#include "onnxruntime_c_api.h"

#define IS(text, word) (strcmp(text, word) == 0)
#define TRY(call)                     \
  do {                              \
    OrtStatus *failure = (call);  \
    if (failure) return failure;  \
  } while (0)

static void *core;
static const OrtApiBase *base;
static const OrtApi *api;
static OrtEnv *env;
static OrtAllocator *allocator;
/* What an order has made, to be released after it. */
static OrtSessionOptions *options, *other_options;
static OrtModelCompilationOptions *compilation;
static OrtPrepackedWeightsContainer *container;
static OrtSession *session;
static char *bytes, said[400];
static size_t size;

static OrtStatus *plain(const char *name, int argument) {
  OrtStatus *(*append)(OrtSessionOptions *, int) = (OrtStatus * (*)(OrtSessionOptions *, int)) FIND(name);
  return append ? append(options, argument) : api->CreateStatus(ORT_FAIL, "no such export");
}

static OrtStatus *add_provider(const char *provider) {
  if (IS(provider, "cpu")) return plain("OrtSessionOptionsAppendExecutionProvider_CPU", 1);
  if (IS(provider, "dml")) return plain("OrtSessionOptionsAppendExecutionProvider_DML", 0);
  if (IS(provider, "cuda")) return plain("OrtSessionOptionsAppendExecutionProvider_CUDA", 0);
  if (IS(provider, "cuda-struct")) {
    OrtCUDAProviderOptions cuda = {.gpu_mem_limit = SIZE_MAX, .do_copy_in_default_stream = 1};
    return api->SessionOptionsAppendExecutionProvider_CUDA(options, &cuda);
  }
  if (IS(provider, "cuda-options") || IS(provider, "cuda-nhwc")) {
    OrtCUDAProviderOptionsV2 *cuda;
    const char *key = "prefer_nhwc", *value = IS(provider, "cuda-nhwc") ? "1" : "0";
    TRY(api->CreateCUDAProviderOptions(&cuda));
    TRY(api->UpdateCUDAProviderOptions(cuda, &key, &value, 1));
    OrtStatus *status = api->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda);
    api->ReleaseCUDAProviderOptions(cuda);
    return status;
  }
  if (IS(provider, "prefer-gpu"))
    return api->SessionOptionsSetEpSelectionPolicy(options, OrtExecutionProviderDevicePolicy_PREFER_GPU);
  if (IS(provider, "prefer-cpu"))
    return api->SessionOptionsSetEpSelectionPolicy(options, OrtExecutionProviderDevicePolicy_PREFER_CPU);
  if (IS(provider, "none")) return NULL;
  const OrtEpDevice *const *devices;
  size_t count;
  TRY(api->GetEpDevices(env, &devices, &count));
  for (size_t i = 0; i < count; i++)
    if (IS(provider, api->EpDevice_EpName(devices[i])))
      return api->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, NULL, NULL, 0);
  return api->CreateStatus(ORT_FAIL, "no such device");
}

static OrtStatus *compile(const char *way, const ORTCHAR_T *path) {
  const OrtCompileApi *compiler = api->GetCompileApi();
  void *compiled;
  size_t compiled_size;
  TRY(compiler->CreateModelCompilationOptionsFromSessionOptions(env, options, &compilation));
  TRY(IS(way, "compile-path") ? compiler->ModelCompilationOptions_SetInputModelPath(compilation, path)
                : compiler->ModelCompilationOptions_SetInputModelFromBuffer(compilation, bytes, size));
  TRY(compiler->ModelCompilationOptions_SetOutputModelBuffer(compilation, allocator, &compiled, &compiled_size));
  TRY(compiler->CompileModel(env, compilation));
  return api->AllocatorFree(allocator, compiled);
}

/* A graph of one node, whose operator is `name`. The editor has no way to give it the subgraph that it needs. */
static OrtStatus *from_one_node(const char *name) {
  const OrtModelEditorApi *editor = api->GetModelEditorApi();
  const char *domains[] = {"", "com.microsoft"}, *inputs[] = {"x", "x", "x", "x", "x"}, *output = "y";
  int versions[] = {13, 1};
  OrtTensorTypeAndShapeInfo *tensor;
  OrtTypeInfo *type;
  OrtValueInfo *x, *y;
  OrtNode *node;
  OrtGraph *graph;
  OrtModel *model;
  TRY(api->CreateTensorTypeAndShapeInfo(&tensor));
  TRY(api->SetTensorElementType(tensor, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32));
  TRY(editor->CreateTensorTypeInfo(tensor, &type));
  TRY(editor->CreateValueInfo("x", type, &x));
  TRY(editor->CreateValueInfo("y", type, &y));
  api->ReleaseTypeInfo(type);
  api->ReleaseTensorTypeAndShapeInfo(tensor);
  OrtOpAttr *tokens[2];
  int64_t token = 7;
  TRY(api->CreateOpAttr("eos_token_id", &token, 1, ORT_OP_ATTR_INT, &tokens[0]));
  TRY(api->CreateOpAttr("pad_token_id", &token, 1, ORT_OP_ATTR_INT, &tokens[1]));
  TRY(editor->CreateNode(name, domains[1], "node", inputs, 5, &output, 1, tokens, 2, &node));
  TRY(editor->CreateGraph(&graph));
  TRY(editor->SetGraphInputs(graph, &x, 1));
  TRY(editor->SetGraphOutputs(graph, &y, 1));
  TRY(editor->AddNodeToGraph(graph, node));
  TRY(editor->CreateModel(domains, versions, 2, &model));
  TRY(editor->AddGraphToModel(model, graph));
  OrtStatus *status = editor->CreateSessionFromModel(env, model, options, &session);
  api->ReleaseModel(model);
  return status;
}

/* Model packages are newer than the headers. Their first step is where a session's providers are settled. */
static OrtStatus *package_options(void) {
  enum { GET_EXPERIMENTAL_FUNCTION = 422, SINCE = 28 };
  typedef void (*Function)(void);
  if (atoi(base->GetVersionString() + 2) < SINCE) return api->CreateStatus(ORT_FAIL, "no such function");
  Function (*find)(const char *) = ((Function(*const *)(const char *))api)[GET_EXPERIMENTAL_FUNCTION];
  Function create = find("OrtModelPackageApi_CreateModelPackageOptionsFromSessionOptions_SinceV28");
  void *made;
  TRY(((OrtStatus * (*)(OrtEnv *, OrtSessionOptions *, void **)) create)(env, options, &made));
  ((void (*)(void *))find("OrtModelPackageApi_ReleaseModelPackageOptions_SinceV28"))(made);
  return NULL;
}

static OrtStatus *make_session(const char *way, const char *model) {
  ORTCHAR_T path[1000];
#ifdef _WIN32
  MultiByteToWideChar(CP_UTF8, 0, model, -1, path, 1000);
  FILE *file = strstr(way, "bytes") ? _wfopen(path, L"rb") : NULL;
#else
  snprintf(path, sizeof path, "%s", model);
  FILE *file = strstr(way, "bytes") ? fopen(path, "rb") : NULL;
#endif
  if (file) {
    fseek(file, 0, SEEK_END);
    size = (size_t)ftell(file);
    rewind(file);
    bytes = malloc(size);
    size = fread(bytes, 1, size, file);
    fclose(file);
  }
  const OrtModelEditorApi *editor = api->GetModelEditorApi();
  if (strstr(way, "prepacked")) TRY(api->CreatePrepackedWeightsContainer(&container));
  if (IS(way, "path")) return api->CreateSession(env, path, options, &session);
  if (IS(way, "bytes")) return api->CreateSessionFromArray(env, bytes, size, options, &session);
  if (IS(way, "no-options")) return api->CreateSession(env, path, NULL, &session);
  if (IS(way, "prepacked-path"))
    return api->CreateSessionWithPrepackedWeightsContainer(env, path, options, container, &session);
  if (IS(way, "prepacked-bytes"))
    return api->CreateSessionFromArrayWithPrepackedWeightsContainer(env, bytes, size, options, container, &session);
  if (IS(way, "clone")) {
    TRY(api->CloneSessionOptions(options, &other_options));
    return api->CreateSession(env, path, other_options, &session);
  }
  if (IS(way, "save-ort")) { /* as MODEL.ort */
    ORTCHAR_T saved[1010] = {0};
    size_t length = 0;
    for (; path[length]; length++) saved[length] = path[length];
    for (const char *letter = ".ort"; *letter; letter++) saved[length++] = (ORTCHAR_T)*letter;
    TRY(api->SetOptimizedModelFilePath(options, saved));
    TRY(api->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    return api->CreateSession(env, path, options, &session);
  }
  if (strstr(way, "compile-")) return compile(way, path);
  if (IS(way, "package")) return package_options();
  if (IS(way, "editor-node")) return from_one_node(model);
  /* The providers of an editor's session are those of the options with which it is finished. */
  TRY(api->CreateSessionOptions(&other_options));
  TRY(IS(way, "editor-path") ? editor->CreateModelEditorSession(env, path, other_options, &session)
                 : editor->CreateModelEditorSessionFromArray(env, bytes, size, other_options, &session));
  return editor->FinalizeModelEditorSession(session, options, NULL);
}

static OrtStatus *run(void) {
  char *name;
  OrtValue *output = NULL;
  TRY(api->SessionGetOutputName(session, 0, allocator, &name));
  OrtStatus *status = api->Run(session, NULL, NULL, NULL, 0, (const char *const *)&name, 1, &output);
  TRY(api->AllocatorFree(allocator, name));
  TRY(status);
  int is_tensor;
  TRY(api->IsTensor(output, &is_tensor));
  if (is_tensor) {
    OrtTensorTypeAndShapeInfo *info;
    ONNXTensorElementDataType type;
    size_t count;
    float *values;
    TRY(api->GetTensorTypeAndShape(output, &info));
    TRY(api->GetTensorElementType(info, &type));
    TRY(api->GetTensorShapeElementCount(info, &count));
    api->ReleaseTensorTypeAndShapeInfo(info);
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT && count <= 16) {
      TRY(api->GetTensorMutableData(output, (void **)&values));
      for (size_t i = 0; i < count; i++) sprintf(said + strlen(said), " %g", (double)values[i]);
    }
  }
  api->ReleaseValue(output);
  return NULL;
}

static OrtStatus *obey(const char *way, const char *provider, const char *model) {
  if (IS(way, "list")) {
    char **names;
    int count;
    TRY(api->GetAvailableProviders(&names, &count));
    for (int i = 0; i < count; i++) sprintf(said + strlen(said), " %s", names[i]);
    return api->ReleaseAvailableProviders(names, count);
  }
  TRY(api->CreateSessionOptions(&options));
  TRY(api->SetIntraOpNumThreads(options, 1));
  TRY(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
  TRY(add_provider(provider));
  TRY(make_session(way, model));
  return session ? run() : NULL;
}

int main(int count, char **words) {
#ifdef _WIN32
  SetErrorMode(SEM_NOGPFAULTERRORBOX); /* a crash ends the program, and starts no debugger */
#endif
  FILE *orders = count == 3 ? fopen(words[2], "r") : NULL;
  if (!orders || !(core = OPEN(words[1]))) return 2;
  base = ((const OrtApiBase *(*)(void))FIND("OrtGetApiBase"))();
  api = base->GetApi(ORT_API_VERSION);
  if (api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "sessions", &env) || api->GetAllocatorWithDefaultOptions(&allocator))
    return 2;
  for (char way[30], provider[60], model[1000]; fscanf(orders, "%29s %59s %999[^\n]", way, provider, model) == 3;) {
    OrtStatus *status = obey(way, provider, model);
    if (compilation) api->GetCompileApi()->ReleaseModelCompilationOptions(compilation);
    api->ReleaseSession(session);
    api->ReleasePrepackedWeightsContainer(container);
    api->ReleaseSessionOptions(options);
    api->ReleaseSessionOptions(other_options);
    free(bytes);
    printf("\n=%s", status ? "error " : "ok");
    for (const char *letter = status ? api->GetErrorMessage(status) : said; *letter; letter++)
      putchar(*letter == '\n' || *letter == '\r' ? ' ' : *letter);
    putchar('\n');
    fflush(stdout);
    api->ReleaseStatus(status);
    options = other_options = NULL, compilation = NULL, container = NULL, session = NULL, bytes = NULL, *said = 0;
  }
  fclose(orders);
  api->ReleaseEnv(env);
  return 0;
}
