/* Chooses the GPU pack that a machine wants, and the execution provider that a session runs on.
 *
 * multiep writes this file anew whenever it adds a pack to pack-index.json, so do not edit it. It is under the MIT
 * licence. It is C99 and C++, and all its functions are static. It links to nothing of NVIDIA's; with a glibc before
 * 2.34, link with -ldl. To get multiep_create_session, include onnxruntime_c_api.h first. An installer needs only the
 * rest. Call it from one thread at a time, since on Windows it may change the process's PATH.
 */
#ifndef MULTIEP_SELECTOR_H
#define MULTIEP_SELECTOR_H

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <wchar.h>
#include <windows.h>
typedef wchar_t multiep_char; /* of a path, as ORTCHAR_T */
#else
#include <dlfcn.h>
typedef char multiep_char;
#endif

enum { MULTIEP_TENSORRT = 1, MULTIEP_CUDA = 2, MULTIEP_DML = 4, MULTIEP_CPU = 8 }; /* in the order of trying */
enum { MULTIEP_MAX_GPUS = 64, MULTIEP_MAX_PATH = 4096, MULTIEP_MAX_REASON = 512, MULTIEP_MAX_OPTIONS = 64 };

typedef struct multiep_machine {
  int gpu_count;
  int gpus[MULTIEP_MAX_GPUS];        /* SM numbers, such as 86, by CUDA's device id */
  char driver[80];                   /* such as 551.61; only the branch where NVML is absent; empty if unknown */
  char why_none[MULTIEP_MAX_REASON]; /* why gpu_count is 0 */
} multiep_machine;

typedef struct multiep_download {
  const char *format, *file, *sha256;
  unsigned long long size;
} multiep_download;

typedef struct multiep_gpu_range {
  int lowest, highest;
  const char *driver; /* the oldest that will do */
  int providers;
  int first_choice; /* 0 where the stack's TensorRT has dropped these GPUs */
  int rank;         /* of packs that serve the same GPUs of a machine, the one with the lowest is taken */
} multiep_gpu_range;

/* Each list ends with an entry of zeros. */
typedef struct multiep_pack {
  const char *name, *stack;
  const char *id; /* the text of its pack-id.txt */
  int providers;
  const multiep_download *downloads;
  const multiep_gpu_range *serves;
  const char *const *libraries, *const *search_paths;
} multiep_pack;

/* Gets the name of a pack or of an execution provider, and the reason why it is not used. */
typedef void (*multiep_skipped)(void *user, const char *what, const char *why);

/* DATA */

/* ---- Internal: libraries, files and versions ---- */

typedef void (*multiep__function)(void);

static inline void multiep__say(char *why, const char *format, ...) {
  va_list values;
  va_start(values, format);
  if (why) vsnprintf(why, MULTIEP_MAX_REASON, format, values);
  va_end(values);
}

#ifdef _WIN32
#define MULTIEP__CUDA "nvcuda.dll"
#define MULTIEP__NVML "nvml.dll"

/* A name is not looked for in the working folder or on PATH, where anybody could have put one. */
static inline void *multiep__open(const char *name) {
  const DWORD default_folders = 0x1000; /* LOAD_LIBRARY_SEARCH_DEFAULT_DIRS */
  DWORD mode = 0;
  HMODULE library;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* no dialog for a damaged driver */
  library = LoadLibraryExA(name, NULL, default_folders);
  SetThreadErrorMode(mode, NULL);
  return library;
}

static inline multiep__function multiep__find(void *library, const char *name) {
  return library ? (multiep__function)GetProcAddress((HMODULE)library, name) : NULL;
}

static inline int multiep__join(multiep_char *path, const multiep_char *folder, const char *name) {
  size_t at = wcslen(folder);
  if (at + strlen(name) + 2 > MULTIEP_MAX_PATH) return 0;
  memcpy(path, folder, at * sizeof *path);
  if (*name) path[at++] = L'\\';
  if (!MultiByteToWideChar(CP_UTF8, 0, name, -1, path + at, (int)(MULTIEP_MAX_PATH - at))) return 0;
  for (; path[at]; at++)
    if (path[at] == L'/') path[at] = L'\\';
  return 1;
}

/* Reads up to size - 1 bytes of a file as a string. Returns 0 if there is no such file. */
static inline int multiep__read(const multiep_char *folder, const char *name, char *text, size_t size) {
  multiep_char path[MULTIEP_MAX_PATH];
  DWORD got = 0;
  HANDLE file;
  if (!multiep__join(path, folder, name)) return 0;
  file = CreateFileW(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
  if (file == INVALID_HANDLE_VALUE) return 0;
  if (!ReadFile(file, text, (DWORD)(size - 1), &got, NULL)) got = 0;
  text[got] = 0;
  CloseHandle(file);
  return 1;
}

/* cuDNN and TensorRT open their parts by name alone, and Windows does not look for those beside the opener. */
static inline int multiep__search(const multiep_char *folder, const char *name) {
  typedef void *(WINAPI * add_folder)(const wchar_t *);
  const add_folder add = (add_folder)multiep__find(GetModuleHandleA("kernel32.dll"), "AddDllDirectory");
  const DWORD size = GetEnvironmentVariableW(L"PATH", NULL, 0);
  multiep_char path[MULTIEP_MAX_PATH], *joined;
  size_t length;
  int done = 1;
  if (!multiep__join(path, folder, name)) return 0;
  length = wcslen(path);
  /* It holds ";FOLDER;PATH", so that one search tells whether PATH has the folder already. */
  joined = (multiep_char *)calloc(length + size + 3, sizeof *joined);
  if (!joined) return 0;
  memcpy(joined + 1, path, length * sizeof *path);
  joined[0] = joined[length + 1] = L';';
  if (size) GetEnvironmentVariableW(L"PATH", joined + length + 2, size);
  {
    const multiep_char *at = joined + length + 1;
    while (at && wcsncmp(at, joined, length + 2)) at = wcschr(at + 1, L';');
    if (!at) {
      done = SetEnvironmentVariableW(L"PATH", joined + 1) != 0;
      if (add) add(path); /* for a program that has called SetDefaultDllDirectories, and so ignores PATH */
    }
  }
  free(joined);
  return done;
}
#else
#define MULTIEP__CUDA "libcuda.so.1"
#define MULTIEP__NVML "libnvidia-ml.so.1"

static inline void *multiep__open(const char *name) { return dlopen(name, RTLD_NOW); }

static inline multiep__function multiep__find(void *library, const char *name) {
  void *address = library ? dlsym(library, name) : NULL;
  multiep__function function;
  memcpy(&function, &address, sizeof function); /* ISO C has no cast for this */
  return function;
}

/* Reads up to size - 1 bytes of a file as a string. Returns 0 if there is no such file. */
static inline int multiep__read(const multiep_char *folder, const char *name, char *text, size_t size) {
  char path[MULTIEP_MAX_PATH];
  FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < MULTIEP_MAX_PATH ? fopen(path, "rb") : NULL;
  if (!file) return 0;
  text[fread(text, 1, size - 1, file)] = 0;
  fclose(file);
  return 1;
}
#endif

/* Compares as far as both versions go: 528 is not older than 528.33. */
static inline int multiep__is_older(const char *version, const char *other) {
  while (*version >= '0' && *version <= '9' && *other) {
    char *ours_end, *theirs_end;
    const long ours = strtol(version, &ours_end, 10), theirs = strtol(other, &theirs_end, 10);
    if (ours != theirs) return ours < theirs;
    version = ours_end + (*ours_end == '.');
    other = theirs_end + (*theirs_end == '.');
  }
  return 0;
}

static inline void multiep__ask_nvml(multiep_machine *machine) {
  void *nvml = multiep__open(MULTIEP__NVML);
  int (*start)(void) = (int (*)(void))multiep__find(nvml, "nvmlInit_v2");
  int (*stop)(void) = (int (*)(void))multiep__find(nvml, "nvmlShutdown");
  int (*version)(char *, unsigned) = (int (*)(char *, unsigned))multiep__find(nvml, "nvmlSystemGetDriverVersion");
  if (!start || !version || start()) return;
  if (version(machine->driver, sizeof machine->driver - 1)) machine->driver[0] = 0;
  if (stop) stop();
}

/* Returns how a pack serves one GPU, or NULL and the reason. */
static inline const multiep_gpu_range *multiep__range(const multiep_pack *pack, int sm, const char *driver, char *why) {
  const multiep_gpu_range *range = pack->serves;
  while (range->lowest && (sm < range->lowest || sm > range->highest)) range++;
  if (!range->lowest) {
    multiep__say(why, "the pack %s does not serve a GPU of SM %d", pack->name, sm);
    return NULL;
  }
  if (multiep__is_older(driver, range->driver)) {
    multiep__say(why, "the pack %s needs driver %s or later for SM %d, and it is %s", pack->name, range->driver, sm,
                 driver);
    return NULL;
  }
  return range;
}

/* Returns the device id of the newest GPU that a pack serves, or -1 and the reason. */
static inline int multiep__device(const multiep_pack *pack, const multiep_machine *machine, char *why) {
  int id, best = -1;
  multiep__say(why, "%s", machine->why_none);
  for (id = 0; id < machine->gpu_count; id++)
    if (multiep__range(pack, machine->gpus[id], machine->driver, why))
      if (best < 0 || machine->gpus[id] > machine->gpus[best]) best = id;
  return best;
}

/* Returns a bit for each GPU that a pack serves. A newer GPU's bit outweighs those of all older ones. */
static inline unsigned long long multiep__served(const multiep_pack *pack, const multiep_machine *machine,
                                                 int as_first_choice) {
  unsigned long long bits = 0;
  int id, other;
  for (id = 0; id < machine->gpu_count; id++) {
    const multiep_gpu_range *range = multiep__range(pack, machine->gpus[id], machine->driver, NULL);
    int older = 0;
    for (other = 0; other < machine->gpu_count; other++) older += machine->gpus[other] < machine->gpus[id];
    if (range && range->first_choice >= as_first_choice) bits |= 1ULL << older;
  }
  return bits;
}

/* ---- The machine and the packs ---- */

/* Asks NVIDIA's driver for the GPUs and for its version. The driver's libraries stay loaded. */
static inline multiep_machine multiep_ask_driver(void) {
  enum { MAJOR = 75, MINOR = 76, NO_DEVICE = 100 };
  void *cuda = multiep__open(MULTIEP__CUDA);
  int (*start)(unsigned) = (int (*)(unsigned))multiep__find(cuda, "cuInit");
  int (*version)(int *) = (int (*)(int *))multiep__find(cuda, "cuDriverGetVersion");
  int (*count_of)(int *) = (int (*)(int *))multiep__find(cuda, "cuDeviceGetCount");
  int (*device_at)(int *, int) = (int (*)(int *, int))multiep__find(cuda, "cuDeviceGet");
  int (*attribute)(int *, int, int) = (int (*)(int *, int, int))multiep__find(cuda, "cuDeviceGetAttribute");
  multiep_machine machine;
  int error, count = 0, toolkit = 0, id;
  size_t row;
  memset(&machine, 0, sizeof machine);
  if (!start || !version || !count_of || !device_at || !attribute) {
    multiep__say(machine.why_none, cuda ? "%s is not a whole NVIDIA driver" : "there is no NVIDIA driver: %s does not load",
                 MULTIEP__CUDA);
    return machine;
  }
  error = start(0);
  if (!error) error = count_of(&count);
  if (!error) error = version(&toolkit);
  for (id = 0; !error && id < count && id < MULTIEP_MAX_GPUS; id++) {
    int device = 0, high = 0, low = 0;
    error = device_at(&device, id);
    if (!error) error = attribute(&high, MAJOR, device);
    if (!error) error = attribute(&low, MINOR, device);
    machine.gpus[id] = 10 * high + low;
  }
  if (error == NO_DEVICE || (!error && !id)) {
    multiep__say(machine.why_none, "the NVIDIA driver finds no GPU");
  } else if (error) {
    multiep__say(machine.why_none, "the NVIDIA driver fails with CUDA error %d", error);
  } else if (toolkit < multiep__branches[0].toolkit) {
    multiep__say(machine.why_none, "the NVIDIA driver stops at CUDA %d.%d", toolkit / 1000, toolkit % 1000 / 10);
  } else {
    machine.gpu_count = id;
    multiep__ask_nvml(&machine);
    for (row = sizeof multiep__branches / sizeof *multiep__branches; !machine.driver[0] && row--;)
      if (multiep__branches[row].toolkit <= toolkit)
        snprintf(machine.driver, sizeof machine.driver, "%s", multiep__branches[row].driver);
  }
  return machine;
}

/* Returns the pack that a machine should have, or NULL. skipped, if not NULL, hears of each that cannot serve it. */
static inline const multiep_pack *multiep_wanted_pack(const multiep_machine *machine, multiep_skipped skipped,
                                                      void *user) {
  const multiep_pack *pack, *best = NULL;
  unsigned long long best_score[3] = {0, 0, 0};
  for (pack = multiep_packs; pack->name; pack++) {
    char why[MULTIEP_MAX_REASON];
    const int id = multiep__device(pack, machine, why);
    unsigned long long score[3];
    int at = 0;
    if (id < 0) {
      if (skipped) skipped(user, pack->name, why);
      continue;
    }
    score[0] = multiep__served(pack, machine, 1);
    score[1] = multiep__served(pack, machine, 0);
    score[2] = ~(unsigned long long)multiep__range(pack, machine->gpus[id], machine->driver, NULL)->rank;
    while (at < 2 && score[at] == best_score[at]) at++;
    if (score[at] > best_score[at]) { /* among equals the first wins, by name */
      best = pack;
      memcpy(best_score, score, sizeof score);
    }
  }
  return best;
}

/* Returns the pack that lies whole in that folder, or NULL. why is NULL, or takes MULTIEP_MAX_REASON bytes. */
static inline const multiep_pack *multiep_installed_pack(const multiep_char *folder, char *why) {
  const multiep_pack *pack = multiep_packs;
  const char *const *library;
  char id[256], start[2];
  if (!multiep__read(folder, "pack-id.txt", id, sizeof id)) {
    multiep__say(why, "no pack is installed beside the core");
    return NULL;
  }
  id[strcspn(id, "\r\n")] = 0;
  while (pack->name && strcmp(pack->id, id)) pack++;
  if (!pack->name) {
    multiep__say(why, "the installed pack (%s) is not one of this program's", id);
    return NULL;
  }
  for (library = pack->libraries; *library; library++) {
    const char *name = strrchr(*library, '/'); /* a NuGet package has no sub-folders */
    if (multiep__read(folder, *library, start, sizeof start)) continue;
    if (name && multiep__read(folder, name + 1, start, sizeof start)) continue;
    multiep__say(why, "the installed pack %s lacks %s", pack->name, *library);
    return NULL;
  }
  return pack;
}

/* Lets the libraries of the pack in that absolute folder find each other. Returns 0 on failure. */
static inline int multiep_add_to_search_path(const multiep_pack *pack, const multiep_char *folder) {
#ifdef _WIN32
  const char *const *name;
  for (name = pack->search_paths; *name; name++)
    if (!multiep__search(folder, *name)) return 0;
  return multiep__search(folder, "");
#else
  (void)pack; /* its providers have a RUNPATH */
  (void)folder;
  return 1;
#endif
}

/* ---- Sessions ---- */
#ifdef ORT_API_VERSION

/* Zero it, and then give a model. All else is optional. */
typedef struct multiep_request {
  const ORTCHAR_T *model_path;
  const void *model_data; /* in place of a path */
  size_t model_size;
  const OrtSessionOptions *options;    /* with no execution provider; each attempt gets a copy */
  const char *const *tensorrt_options; /* provider options: a key, its value, the next key, and so on to NULL */
  const char *const *cuda_options;
  int providers; /* the only ones to try, such as MULTIEP_CUDA | MULTIEP_CPU; 0 for all */
  multiep_skipped skipped;
  void *user;
} multiep_request;

static inline const char *multiep_provider_name(int provider) {
  switch (provider) {
    case MULTIEP_TENSORRT: return "TensorRT";
    case MULTIEP_CUDA: return "CUDA";
    case MULTIEP_DML: return "DirectML";
    case MULTIEP_CPU: return "CPU";
    default: return "none";
  }
}

/* Writes the path of the library that has a function, and returns the place of its last separator, or NULL. */
static inline multiep_char *multiep__library_of(multiep__function function, multiep_char *path) {
  const void *address;
  memcpy(&address, &function, sizeof address);
#ifdef _WIN32
  {
    const DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE library = NULL;
    DWORD length = 0;
    if (GetModuleHandleExW(flags, (const wchar_t *)address, &library))
      length = GetModuleFileNameW(library, path, MULTIEP_MAX_PATH);
    return length && length < MULTIEP_MAX_PATH ? wcsrchr(path, L'\\') : NULL;
  }
#else
  {
    /* dladdr is looked up, since <dlfcn.h> declares it only with _GNU_SOURCE. Its result starts with the file's name. */
    typedef int (*locate)(const void *, const char **);
    const locate where = (locate)multiep__find(dlopen(NULL, RTLD_NOW), "dladdr");
    const char *found[4] = {NULL, NULL, NULL, NULL};
    if (!where || !where(address, found) || !found[0]) return NULL;
    if (snprintf(path, MULTIEP_MAX_PATH, "%s%s", strchr(found[0], '/') ? "" : "./", found[0]) >= MULTIEP_MAX_PATH) return NULL;
    return strrchr(path, '/');
  }
#endif
}

static inline int multiep__folder_of(multiep__function function, multiep_char *folder) {
  multiep_char *end = multiep__library_of(function, folder);
  *(end ? end : folder) = 0;
  return end != NULL;
}

/* Looks for an export of the library that the program links. If that is the loader, GetAvailableProviders is its own
 * function, while Run is that of the core which it chose. */
static inline multiep__function multiep__export(const OrtApi *ort, const char *name) {
  multiep_char path[MULTIEP_MAX_PATH];
  if (!multiep__library_of((multiep__function)ort->GetAvailableProviders, path)) return NULL;
#ifdef _WIN32
  return multiep__find(GetModuleHandleW(path), name);
#else
  return multiep__find(multiep__open(path), name);
#endif
}

/* Writes the base's folder, where a pack belongs, into MULTIEP_MAX_PATH characters. Returns 0 on failure. */
static inline int multiep_core_folder(const OrtApi *ort, multiep_char *folder) {
  return multiep__folder_of((multiep__function)ort->GetAvailableProviders, folder);
}

static inline size_t multiep__options(const char *const *given, const char *device, const char **keys,
                                      const char **values) {
  size_t count = 1;
  keys[0] = "device_id";
  values[0] = device;
  for (; given && given[0] && given[1]; given += 2, count++) {
    if (count == MULTIEP_MAX_OPTIONS) return 0;
    keys[count] = given[0];
    values[count] = given[1];
  }
  return count;
}

static inline OrtStatus *multiep__add_nvidia(const OrtApi *ort, OrtSessionOptions *options, int provider, int device,
                                             const multiep_request *request) {
  const char *keys[MULTIEP_MAX_OPTIONS], *values[MULTIEP_MAX_OPTIONS];
  char id[16];
  size_t count;
  OrtStatus *status;
  snprintf(id, sizeof id, "%d", device);
  count = multiep__options(provider == MULTIEP_CUDA ? request->cuda_options : request->tensorrt_options, id, keys, values);
  if (!count) return ort->CreateStatus(ORT_INVALID_ARGUMENT, "there are more provider options than MULTIEP_MAX_OPTIONS");
  if (provider == MULTIEP_CUDA) {
    OrtCUDAProviderOptionsV2 *cuda = NULL;
    status = ort->CreateCUDAProviderOptions(&cuda);
    if (!status) status = ort->UpdateCUDAProviderOptions(cuda, keys, values, count);
    if (!status) status = ort->SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda);
    if (cuda) ort->ReleaseCUDAProviderOptions(cuda);
  } else {
    OrtTensorRTProviderOptionsV2 *tensorrt = NULL;
    status = ort->CreateTensorRTProviderOptions(&tensorrt);
    if (!status) status = ort->UpdateTensorRTProviderOptions(tensorrt, keys, values, count);
    if (!status) status = ort->SessionOptionsAppendExecutionProvider_TensorRT_V2(options, tensorrt);
    if (tensorrt) ort->ReleaseTensorRTProviderOptions(tensorrt);
  }
  return status;
}

static inline OrtStatus *multiep__add_dml(const OrtApi *ort, OrtSessionOptions *options) {
#ifdef _WIN32
  typedef OrtStatus *(ORT_API_CALL * append)(OrtSessionOptions *, int);
  const append add = (append)multiep__export(ort, "OrtSessionOptionsAppendExecutionProvider_DML");
  multiep_char folder[MULTIEP_MAX_PATH], path[MULTIEP_MAX_PATH];
  OrtStatus *status;
  if (!add) return ort->CreateStatus(ORT_FAIL, "this core was built without DirectML");
  /* The core delay-loads it: without the file that would end the process, or take Windows' own, which is too old. */
  if (!multiep_core_folder(ort, folder) || !multiep__join(path, folder, "DirectML.dll") || !LoadLibraryW(path))
    return ort->CreateStatus(ORT_FAIL, "DirectML.dll does not load from the core's folder");
  status = ort->DisableMemPattern(options);
  if (!status) status = ort->SetSessionExecutionMode(options, ORT_SEQUENTIAL);
  return status ? status : add(options, 0);
#else
  (void)options;
  return ort->CreateStatus(ORT_FAIL, "DirectML is for Windows only");
#endif
}

static inline OrtStatus *multiep__attempt(const OrtApi *ort, const OrtEnv *env, const multiep_request *request,
                                          int provider, int device, OrtSession **session) {
  OrtSessionOptions *options = NULL;
  OrtStatus *status =
      request->options ? ort->CloneSessionOptions(request->options, &options) : ort->CreateSessionOptions(&options);
  if (!status && provider == MULTIEP_TENSORRT) status = multiep__add_nvidia(ort, options, provider, device, request);
  /* After TensorRT, CUDA takes the nodes that TensorRT leaves. */
  if (!status && provider <= MULTIEP_CUDA) status = multiep__add_nvidia(ort, options, MULTIEP_CUDA, device, request);
  if (!status && provider == MULTIEP_DML) status = multiep__add_dml(ort, options);
  if (!status && request->model_data)
    status = ort->CreateSessionFromArray(env, request->model_data, request->model_size, options, session);
  else if (!status)
    status = request->model_path ? ort->CreateSession(env, request->model_path, options, session)
                                 : ort->CreateStatus(ORT_INVALID_ARGUMENT, "the request has no model");
  if (options) ort->ReleaseSessionOptions(options);
  return status;
}

static inline int multiep__newest_device(const multiep_machine *machine) {
  int id, best = 0;
  for (id = 1; id < machine->gpu_count; id++)
    if (machine->gpus[id] > machine->gpus[best]) best = id;
  return best;
}

/* Returns the device on which the pack in use runs an NVIDIA provider, or -1 and the reason. A loader has judged the
 * pack already. Without one, nothing of it is loaded before this passes: some releases' providers end the process when
 * they load with no driver. */
static inline int multiep__prepare(const OrtApi *ort, int provider, char *why) {
  typedef const char *(*ask)(const char *);
  const ask loader = (ask)multiep__export(ort, "MultiepWhyNot");
  const char *refusal = loader ? loader(provider == MULTIEP_CUDA ? "cuda" : "tensorrt") : NULL;
  const multiep_machine machine = multiep_ask_driver();
  const multiep_pack *pack = NULL, *wanted = multiep_wanted_pack(&machine, NULL, NULL);
  const char *name = multiep_provider_name(provider);
  multiep_char folder[MULTIEP_MAX_PATH];
  char cause[MULTIEP_MAX_REASON] = "the core's folder cannot be found";
  int id;
  if (!machine.gpu_count && (refusal || !loader)) {
    multiep__say(why, "%s", machine.why_none);
    return -1;
  }
  if (refusal)
    multiep__say(cause, "%.420s", refusal);
  else if (multiep__folder_of((multiep__function)ort->Run, folder))
    pack = multiep_installed_pack(folder, cause);
  id = pack ? multiep__device(pack, &machine, cause) : -1;
  if (id < 0 && loader && !refusal) return multiep__newest_device(&machine); /* a pack that came after this file */
  if (id < 0)
    multiep__say(why, wanted ? "%s; this machine wants the pack %s" : "%s; no pack serves this machine%s", cause,
                 wanted ? wanted->name : "");
  else if (!(pack->providers & provider))
    multiep__say(why, "the pack %s has no %s", pack->name, name);
  else if (!(multiep__range(pack, machine.gpus[id], machine.driver, NULL)->providers & provider))
    multiep__say(why, "%s in the pack %s does not serve a GPU of SM %d", name, pack->name, machine.gpus[id]);
  else if (!loader && !multiep_add_to_search_path(pack, folder))
    multiep__say(why, "the pack %s cannot be put on the search path", pack->name);
  else
    return id;
  return -1;
}

/* Creates a session on the first of TensorRT, CUDA, DirectML and the CPU that works, and returns that provider.
 * It returns 0 if none does, as with a damaged model. request->skipped hears the reason for each that it passes over. */
static inline int multiep_create_session(const OrtApi *ort, const OrtEnv *env, const multiep_request *request,
                                         OrtSession **session) {
  int provider;
  *session = NULL;
  for (provider = MULTIEP_TENSORRT; provider <= MULTIEP_CPU; provider *= 2) {
    char why[MULTIEP_MAX_REASON] = "";
    OrtStatus *status = NULL;
    int device = 0;
    if (request->providers && !(request->providers & provider))
      multiep__say(why, "the application has turned it off");
    else if (provider == MULTIEP_DML && !(multiep_base_providers & provider))
      multiep__say(why, "the base has no DirectML");
    else if (provider > MULTIEP_CUDA || (device = multiep__prepare(ort, provider, why)) >= 0) {
      status = multiep__attempt(ort, env, request, provider, device, session);
      if (!status) return provider;
    }
    if (request->skipped)
      request->skipped(request->user, multiep_provider_name(provider), status ? ort->GetErrorMessage(status) : why);
    if (status) ort->ReleaseStatus(status);
  }
  return 0;
}

#endif /* ORT_API_VERSION */
#endif /* MULTIEP_SELECTOR_H */
