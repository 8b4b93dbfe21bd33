/* Libraries, threads and paths for the loader's test programs, on Windows and on Linux. */
#include <stdlib.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#define _Frees_ptr_opt_
#define LOADER "onnxruntime.dll"
#else
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#define LOADER "libonnxruntime.so.1"
#endif
#include <onnxruntime_c_api.h>

enum { API_VERSION = 21 };
typedef void (*Function)(void);

typedef struct Thread {
  void (*work)(void *);
  void *state;
#ifdef _WIN32
  HANDLE handle;
#else
  pthread_t handle;
#endif
} Thread;

#ifdef _WIN32
enum { LONGEST_PATH = 4096 };

static inline wchar_t *as_path(const char *text) {
  wchar_t *path = calloc(LONGEST_PATH, sizeof *path);
  MultiByteToWideChar(CP_UTF8, 0, text, -1, path, LONGEST_PATH);
  return path;
}
static inline char *as_text(const wchar_t *path) {
  char *text = calloc(LONGEST_PATH, 1);
  WideCharToMultiByte(CP_UTF8, 0, path, -1, text, LONGEST_PATH, NULL, NULL);
  return text;
}
static inline char **as_utf8(int count, char **words) {
  wchar_t **given = CommandLineToArgvW(GetCommandLineW(), &count);
  while (count--) words[count] = as_text(given[count]);
  return words;
}
static inline void *open_library(const char *path) { return LoadLibraryW(as_path(path)); }
static inline Function find(void *library, const char *name) { return (Function)GetProcAddress(library, name); }
static inline const char *path_of(HMODULE module) {
  wchar_t path[LONGEST_PATH];
  return module && GetModuleFileNameW(module, path, LONGEST_PATH) ? as_text(path) : NULL;
}
static inline const char *loaded_from(const char *name) { return path_of(GetModuleHandleA(name)); }
static inline const char *file_of(const void *address) {
  HMODULE module = NULL;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address, &module);
  return path_of(module);
}
static inline DWORD WINAPI run_thread(void *thread) { return ((Thread *)thread)->work(((Thread *)thread)->state), 0; }
static inline void start_thread(Thread *thread, void (*work)(void *), void *state) {
  *thread = (Thread){work, state, NULL};
  thread->handle = CreateThread(NULL, 0, run_thread, thread, 0, NULL);
}
static inline void join_thread(Thread *thread) { WaitForSingleObject(thread->handle, INFINITE); }
#else
static inline const char *as_path(const char *text) { return text; }
static inline char **as_utf8(int count, char **words) { return (void)count, words; }
static inline void *open_library(const char *path) { return dlopen(path, RTLD_NOW); }
static inline Function find(void *library, const char *name) { return (Function)dlsym(library, name); }
static inline const char *loaded_from(const char *name) {
  const struct link_map *loaded = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  return loaded ? loaded->l_name : NULL;
}
static inline const char *file_of(const void *address) {
  Dl_info found;
  return dladdr(address, &found) ? found.dli_fname : NULL;
}
static inline void *run_thread(void *thread) { return ((Thread *)thread)->work(((Thread *)thread)->state), NULL; }
static inline void start_thread(Thread *thread, void (*work)(void *), void *state) {
  *thread = (Thread){work, state, 0};
  pthread_create(&thread->handle, NULL, run_thread, thread);
}
static inline void join_thread(Thread *thread) { pthread_join(thread->handle, NULL); }
#endif
