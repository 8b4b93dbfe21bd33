/* A program that uses ONNX Runtime through its real header: `client LIBRARY STEP...`.
 *
 * A step is VERB or VERB=TEXT. Each prints one line: the step, a tab, and `ok`, its answer or its error. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "portable.h"

enum { THREADS = 12, LONGEST = 8192 };

static void *library;
static const OrtApi *table;
static OrtEnv *env;
static OrtSessionOptions *options;
static char answer[LONGEST];

static const OrtApiBase *base_of(void *handle) { return ((const OrtApiBase *(*)(void))find(handle, "OrtGetApiBase"))(); }

static const OrtApi *api(void) { return table ? table : (table = base_of(library)->GetApi(API_VERSION)); }

#define TRY(call) \
  do { \
    OrtStatus *status = (call); \
    if (status) return status; \
  } while (0)

static OrtStatus *prepare(void) {
  if (!env) TRY(api()->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "client", &env));
  return options ? NULL : api()->CreateSessionOptions(&options);
}

static OrtStatus *list_providers(const OrtApi *ort, char *text) {
  char **names;
  int count;
  TRY(ort->GetAvailableProviders(&names, &count));
  *text = 0;
  for (int at = 0; at < count; at++) strcat(strcat(text, at ? " " : ""), names[at]);
  return ort->ReleaseAvailableProviders(names, count);
}

static OrtStatus *run_model(const char *file) {
  static float numbers[] = {1, -2, 0.5f, 3, 0.25f, -1};
  const int64_t shape[] = {2, 3};
  const char *input_name = "x", *output_name = "y";
  OrtSession *session;
  OrtMemoryInfo *memory;
  OrtValue *input = NULL, *output = NULL;
  float *result;
  TRY(api()->CreateSession(env, as_path(file), options, &session));
  TRY(api()->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  TRY(api()->CreateTensorWithDataAsOrtValue(memory, numbers, sizeof numbers, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                            &input));
  TRY(api()->Run(session, NULL, &input_name, (const OrtValue *const *)&input, 1, &output_name, 1, &output));
  TRY(api()->GetTensorMutableData(output, (void **)&result));
  sprintf(answer, "%g %g %g %g", result[0], result[1], result[2], result[3]);
  api()->ReleaseSession(session);
  return NULL;
}

static OrtStatus *call_export(const char *suffix) {
  sprintf(answer, "OrtSessionOptionsAppendExecutionProvider%s", suffix);
  const Function append = find(library, answer);
  strcpy(answer, append ? "ok" : "no export");
  const void *argument = strcmp(suffix, "_OpenVINO") ? NULL : "CPU";
  return append ? ((OrtStatus * (*)(void *, const void *, void *)) append)(options, argument, NULL) : NULL;
}

static OrtStatus *take_road(const char *road) {
  const char *key = "device_type", *value = "CPU";
  if (!strcmp(road, "CUDA"))
    return api()->SessionOptionsAppendExecutionProvider_CUDA(
        options, &(OrtCUDAProviderOptions){.gpu_mem_limit = SIZE_MAX, .do_copy_in_default_stream = 1});
  if (!strcmp(road, "CUDA_V2")) {
    OrtCUDAProviderOptionsV2 *settings;
    TRY(api()->CreateCUDAProviderOptions(&settings));
    return api()->SessionOptionsAppendExecutionProvider_CUDA_V2(options, settings);
  }
  if (!strcmp(road, "TensorRT"))
    return api()->SessionOptionsAppendExecutionProvider_TensorRT(options, &(OrtTensorRTProviderOptions){0});
  if (!strcmp(road, "TensorRT_V2")) return api()->CreateTensorRTProviderOptions(&(OrtTensorRTProviderOptionsV2 *){NULL});
  if (!strcmp(road, "OpenVINO"))
    return api()->SessionOptionsAppendExecutionProvider_OpenVINO(options, &(OrtOpenVINOProviderOptions){.device_type = value});
  if (!strcmp(road, "OpenVINO_V2")) return api()->SessionOptionsAppendExecutionProvider_OpenVINO_V2(options, &key, &value, 1);
  if (!strcmp(road, "DmlApi")) return api()->GetExecutionProviderApi("DML", API_VERSION, &(const void *){NULL});
  return api()->SetCurrentGpuDeviceId(0);
}

typedef struct Racer {
  const OrtApi *table;
  char providers[LONGEST];
  const char *refusal;
} Racer;

static void race(void *state) {
  Racer *racer = state;
  racer->table = base_of(library)->GetApi(API_VERSION);
  racer->table->ReleaseStatus(list_providers(racer->table, racer->providers));
  racer->refusal = ((const char *(*)(const char *))find(library, "MultiepWhyNot"))("tensorrt");
}

static void race_threads(void) {
  static Racer racers[THREADS];
  Thread threads[THREADS];
  for (int at = 0; at < THREADS; at++) start_thread(&threads[at], race, &racers[at]);
  for (int at = 0; at < THREADS; at++) join_thread(&threads[at]);
  strcpy(answer, racers->providers);
  for (const Racer *racer = racers; racer < racers + THREADS; racer++)
    if (racer->table != racers->table || strcmp(racer->providers, answer) || strcmp(racer->refusal, racers->refusal))
      strcpy(answer, "the threads disagree");
}

#ifndef _WIN32
#include <sys/wait.h>

static void start_cuda_in_child(void) {
  int status;
  if (!fork()) _exit(((int (*)(unsigned))find(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"))(0));
  wait(&status);
  if (status) strcpy(answer, "CUDA fails in the child");
}
#endif

static void say(const char *text) { snprintf(answer, sizeof answer, "%s", text ? text : "null"); }

static void take_loader_step(const char *verb, const char *text) {
  const Function function = find(library, verb);
  if (!strcmp(verb, "MultiepChooseCore")) say(((const char *(*)(void))function)());
  else if (!strcmp(verb, "MultiepWhyNot")) say(((const char *(*)(const char *))function)(text));
  else sprintf(answer, "%d", ((int (*)(const char *))function)(text));
}

static OrtStatus *take_step(const char *verb, const char *text) {
  if (!strncmp(verb, "Multiep", 7)) take_loader_step(verb, text);
  else if (!strcmp(verb, "version")) say(base_of(library)->GetVersionString());
  else if (!strcmp(verb, "api")) say(base_of(library)->GetApi((uint32_t)atoi(text)) ? "ok" : NULL);
  else if (!strcmp(verb, "variable")) say(getenv(text));
  else if (!strcmp(verb, "loaded")) say(loaded_from(text));
  else if (!strcmp(verb, "run-is-in")) say(file_of((const void *)api()->Run));
  else if (!strcmp(verb, "folder")) say(chdir(text) ? NULL : "ok");
  else if (!strcmp(verb, "threads")) race_threads();
  else if (!strcmp(verb, "plugin")) table = *(const OrtApi **)find(open_library(text), "table");
#ifndef _WIN32
  else if (!strcmp(verb, "fork")) start_cuda_in_child();
#endif
  else if (!strcmp(verb, "providers")) return list_providers(api(), answer);
  else {
    TRY(prepare());
    if (!strcmp(verb, "export")) return call_export(text);
    if (!strcmp(verb, "road")) return take_road(text);
    if (!strcmp(verb, "name")) return api()->SessionOptionsAppendExecutionProvider(options, text, NULL, NULL, 0);
    if (!strcmp(verb, "model")) return run_model(text);
  }
  return NULL;
}

int main(int count, char **words) {
  words = as_utf8(count, words);
#ifdef _WIN32
  /* Wine sets LOCALAPPDATA itself, whatever its caller's is. */
  if (_wgetenv(L"USER_DATA")) SetEnvironmentVariableW(L"LOCALAPPDATA", _wgetenv(L"USER_DATA"));
#endif
  if (!(library = open_library(words[1]))) return 2;
  for (int at = 2; at < count; at++) {
    char *verb = strdup(words[at]), *text = verb + strcspn(verb, "=");
    if (*text) *text++ = 0;
    say("ok");
    OrtStatus *status = take_step(verb, text);
    printf("%s\t%s%s\n", words[at], status ? "error: " : "", status ? api()->GetErrorMessage(status) : answer);
    fflush(stdout);
    if (status) api()->ReleaseStatus(status);
  }
  if (env) api()->ReleaseEnv(env);
  return 0;
}
