/* A program with no code of multiep's. It asks for CUDA, and says what came of it and which core it runs on. */
#define _GNU_SOURCE
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

static void print_library_of(const void *address) {
#ifdef _WIN32
  HMODULE library;
  wchar_t wide[4096];
  char path[8192];
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address, &library);
  GetModuleFileNameW(library, wide, 4096);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, sizeof path, NULL, NULL);
  puts(path);
#else
  Dl_info found;
  dladdr(address, &found);
  puts(found.dli_fname);
#endif
}

int main(void) {
  const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  const void *run;
  OrtEnv *env;
  OrtSessionOptions *options;
  OrtSession *session;
  OrtStatus *refusal;
  if (ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &env) || ort->CreateSessionOptions(&options)) return 1;
  memcpy(&run, &ort->Run, sizeof run);
  print_library_of(run);
  refusal = OrtSessionOptionsAppendExecutionProvider_CUDA(options, 0);
  puts(refusal ? ort->GetErrorMessage(refusal) : "CUDA");
  if (ort->CreateSession(env, ORT_TSTR("model.onnx"), options, &session)) return 2;
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
