/* Stands in for NVIDIA's driver and libraries, so that a CUDA provider's host code runs on any machine. Device memory
 * is host memory, and kernels do nothing. stand_ins.py adds the provider's other imports, and describes the variables.
 *
 * It includes no header and links no C runtime, so that any compiler builds it in a moment. Each function leaves out
 * the last parameters that it has no use for. CUDA_MAJOR is that of the toolkit that built the provider. */
typedef __SIZE_TYPE__ size_t;

enum { PAGE = 4096, LONGEST_SETTING = 2048, MOST_GPUS = 16 };
enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101 };

#ifdef _WIN32
unsigned GetEnvironmentVariableA(const char *name, char *value, unsigned size);
unsigned GetEnvironmentVariableW(const unsigned short *name, unsigned short *value, unsigned size);
void *VirtualAlloc(void *address, size_t size, unsigned kind, unsigned protection);
int VirtualFree(void *address, size_t size, unsigned kind);
void RtlMoveMemory(void *to, const void *from, size_t size);
void RtlFillMemory(void *to, size_t size, int value);
void *CreateFileW(const unsigned short *path, unsigned access, unsigned share, void *security, unsigned disposition,
                  unsigned flags, void *like);
int WriteFile(void *file, const void *data, unsigned size, unsigned *written, void *overlapped);
int CloseHandle(void *handle);

int DllMainCRTStartup(void) { return 1; }
int _DllMainCRTStartup(void) { return 1; } /* as LLVM's MinGW names it */

static const char *setting(const char *name, char *buffer) {
  unsigned size = GetEnvironmentVariableA(name, buffer, LONGEST_SETTING);
  return size && size < LONGEST_SETTING ? buffer : 0;
}
static char *map(size_t size) { return VirtualAlloc(0, size, 0x3000 /* reserve and commit */, 4 /* writable */); }
static void unmap(char *block, size_t size) { (void)size, VirtualFree(block, 0, 0x8000 /* release */); }
static void copy(void *to, const void *from, size_t size) { RtlMoveMemory(to, from, size); }
static void fill(void *to, int value, size_t size) { RtlFillMemory(to, size, value); }
static void trace(const char *line, unsigned size) {
  unsigned short path[LONGEST_SETTING / 2];
  unsigned length = GetEnvironmentVariableW(L"MULTIEP_STAND_IN_TRACE", path, LONGEST_SETTING / 2);
  if (!length || length >= LONGEST_SETTING / 2) return;
  void *file = CreateFileW(path, 4 /* append */, 3 /* shared */, 0, 4 /* open or create */, 0, 0);
  WriteFile(file, line, size, &length, 0);
  CloseHandle(file);
}
#else
char *getenv(const char *name);
char *mmap(void *address, size_t size, int protection, int flags, int file, long offset);
int munmap(void *address, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);
int open(const char *path, int flags, ...);
long write(int file, const void *data, size_t size);
int close(int file);

static const char *setting(const char *name, char *buffer) { return (void)buffer, getenv(name); }
static char *map(size_t size) {
  char *block = mmap(0, size, 3 /* writable */, 0x4022 /* private, anonymous, not reserved */, -1, 0);
  return block == (char *)-1 ? 0 : block;
}
static void unmap(char *block, size_t size) { munmap(block, size); }
static void copy(void *to, const void *from, size_t size) { memmove(to, from, size); }
static void fill(void *to, int value, size_t size) { memset(to, value, size); }
static void trace(const char *line, unsigned size) {
  const char *path = getenv("MULTIEP_STAND_IN_TRACE");
  int file = path ? open(path, 02101 /* append, create, write */, 0644) : -1;
  if (file >= 0) write(file, line, size), close(file);
}
#endif

/* Settings */

static int next_number(const char **text) {
  int number = 0;
  for (; **text >= '0' && **text <= '9'; ++*text) number = 10 * number + **text - '0';
  if (**text) ++*text;
  return number;
}

static int number_in(const char *variable, int otherwise) {
  char buffer[LONGEST_SETTING];
  const char *text = setting(variable, buffer);
  return text ? next_number(&text) : otherwise;
}

/* Returns how many GPUs there are. */
static int read_gpus(int *sms) {
  char buffer[LONGEST_SETTING];
  const char *text = setting("MULTIEP_STAND_IN_GPUS", buffer);
  int count = 0;
  for (text = text ? text : "90"; count < MOST_GPUS && (sms[count] = next_number(&text));) count++;
  return count;
}

static int sm_of(int device) {
  int sms[MOST_GPUS];
  return device >= 0 && device < read_gpus(sms) ? sms[device] : 0;
}

/* Every function that reports a status begins with this. */
#define ENTER(name)                                               \
  trace(#name "\n", sizeof #name);                                \
  int failure = number_in("MULTIEP_STAND_IN_FAIL_" #name, 0);     \
  if (failure) return failure

#define SUCCEEDS(name) \
  int name(void) {     \
    ENTER(name);       \
    return 0;          \
  }
#define GIVES(name, type, value) \
  int name(type *result) {       \
    ENTER(name);                 \
    *result = (type)(value);     \
    return 0;                    \
  }
#define MAKES_HANDLE(name) GIVES(name, size_t, PAGE)
#define RETURNS(name, value) \
  size_t name(void) { return (size_t)(value); }
#define RETURNS_TEXT(name) RETURNS(name, "an error of the stand-ins")

/* The driver and NVML */

static int count_gpus(int *count) {
  int sms[MOST_GPUS];
  return (*count = read_gpus(sms)) ? 0 : NO_DEVICE;
}

static int attribute_of(int *value, int attribute, int device) {
  static const int values[] = {[5] = 1 << 30, [8] = 49152, [10] = 32, [16] = 132, [81] = 233472, [97] = 232448};
  int sm = sm_of(device), known = attribute >= 0 && attribute < 98 ? values[attribute] : 0;
  *value = attribute == 75 ? sm / 10 : attribute == 76 ? sm % 10 : known ? known : 1024;
  return sm ? 0 : INVALID_DEVICE;
}

static int put_text(char *to, unsigned size, const char *text) {
  while (size-- > 1 && *text) *to++ = *text++;
  return *to = 0;
}

int cuInit(void) {
  int count;
  ENTER(cuInit);
  return count_gpus(&count);
}
int cuDeviceGetCount(int *count) {
  ENTER(cuDeviceGetCount);
  return count_gpus(count), 0;
}
int cuDeviceGet(int *device, int index) {
  ENTER(cuDeviceGet);
  return sm_of(*device = index) ? 0 : INVALID_DEVICE;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  ENTER(cuDeviceGetAttribute);
  return attribute_of(value, attribute, device);
}
int cuDeviceGetName(char *name, unsigned size) { return put_text(name, size, "Stand-in"); }
GIVES(cuDriverGetVersion, int, number_in("MULTIEP_STAND_IN_CUDA", 1000 * CUDA_MAJOR + 90))

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  char buffer[LONGEST_SETTING];
  ENTER(nvmlSystemGetDriverVersion);
  const char *text = setting("MULTIEP_STAND_IN_DRIVER", buffer);
  return text ? put_text(version, size, text) : 3 /* not supported */;
}

int nvmlDeviceGetCount_v2(int *count) { return count_gpus(count), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) { return *device = index, 0; }
int nvmlDeviceGetCudaComputeCapability(size_t device, int *major, int *minor) {
  return attribute_of(major, 75, (int)device) || attribute_of(minor, 76, (int)device);
}

/* The runtime */

static int describe(char *properties, int device) {
  /* The fields of cudaDeviceProp that ONNX Runtime reads: their offsets up to CUDA 12, those in 13, and their values. */
  static const int fields[][3] = {
      {292, 292, 20},          /* the upper half of totalGlobalMem */
      {296, 296, 49152},       /* sharedMemPerBlock */
      {304, 304, 65536},       /* regsPerBlock */
      {308, 308, 32},          /* warpSize */
      {320, 320, 1024},        /* maxThreadsPerBlock */
      {324, 324, 1024},        /* maxThreadsDim[0] */
      {328, 328, 1024},        /* maxThreadsDim[1] */
      {332, 332, 64},          /* maxThreadsDim[2] */
      {336, 336, 1 << 30},     /* maxGridSize[0] */
      {340, 340, 65535},       /* maxGridSize[1] */
      {344, 344, 65535},       /* maxGridSize[2] */
      {388, 384, 132},         /* multiProcessorCount */
      {624, 604, 2048},        /* maxThreadsPerMultiProcessor */
      {640, 624, 233472},      /* sharedMemPerMultiprocessor */
      {696, 672, 232448},      /* sharedMemPerBlockOptin */
  };
  int sm = sm_of(device), capability[] = {sm / 10, sm % 10};
  fill(properties, 0, 728); /* the whole of CUDA 11's, which is the shortest */
  put_text(properties, 256, "Stand-in");
  for (unsigned i = 0; i < sizeof fields / sizeof *fields; i++)
    copy(properties + fields[i][CUDA_MAJOR >= 13], &fields[i][2], sizeof(int));
  copy(properties + 360, capability, sizeof capability);
  return sm ? 0 : INVALID_DEVICE;
}

static int describe_kernel(int *attributes) {
  fill(attributes, 0, 56);
  attributes[6] = 1024;                     /* maxThreadsPerBlock */
  attributes[8] = attributes[9] = sm_of(0); /* ptxVersion and binaryVersion, by which CUB chooses its code */
  return 0;
}

static int allocate(char **pointer, size_t size) {
  char *block = map(size + PAGE);
  if (!block) return OUT_OF_MEMORY;
  *(size_t *)block = size + PAGE;
  *pointer = block + PAGE;
  return 0;
}

static int release(char *pointer) {
  if (pointer) unmap(pointer - PAGE, *(size_t *)(pointer - PAGE));
  return 0;
}

#define DOES(name, parameters, action) \
  int name parameters {                \
    ENTER(name);                       \
    return action;                     \
  }
DOES(cudaGetDeviceCount, (int *count), count_gpus(count))
DOES(cudaSetDevice, (int device), sm_of(device) ? 0 : INVALID_DEVICE)
DOES(cudaDeviceGetAttribute, (int *value, int attribute, int device), attribute_of(value, attribute, device))
DOES(cudaGetDeviceProperties, (char *properties, int device), describe(properties, device))
DOES(cudaGetDeviceProperties_v2, (char *properties, int device), describe(properties, device))
DOES(cudaMemGetInfo, (size_t *unused, size_t *total), (*unused = *total = (size_t)80 << 30, 0))
DOES(cudaMalloc, (char **pointer, size_t size), allocate(pointer, size))
DOES(cudaMallocHost, (char **pointer, size_t size), allocate(pointer, size))
DOES(cudaMallocAsync, (char **pointer, size_t size), allocate(pointer, size))
DOES(cudaMallocFromPoolAsync, (char **pointer, size_t size), allocate(pointer, size))
DOES(cudaHostAlloc, (char **pointer, size_t size), allocate(pointer, size))
DOES(cudaFree, (char *pointer), release(pointer))
DOES(cudaFreeHost, (char *pointer), release(pointer))
DOES(cudaFreeAsync, (char *pointer), release(pointer))
DOES(cudaMemcpy, (void *to, void *from, size_t size), (copy(to, from, size), 0))
DOES(cudaMemcpyAsync, (void *to, void *from, size_t size), (copy(to, from, size), 0))
DOES(cudaMemset, (void *to, int value, size_t size), (fill(to, value, size), 0))
DOES(cudaMemsetAsync, (void *to, int value, size_t size), (fill(to, value, size), 0))
DOES(cudaStreamIsCapturing, (void *stream, int *status), ((void)stream, *status = 0))
DOES(cudaLaunchHostFunc, (void *stream, void (*function)(void *), void *data), ((void)stream, function(data), 0))
DOES(cudaFuncGetAttributes, (int *attributes), describe_kernel(attributes))
GIVES(cudaGetDevice, int, 0)
GIVES(cudaDriverGetVersion, int, number_in("MULTIEP_STAND_IN_CUDA", 1000 * CUDA_MAJOR + 90))
GIVES(cudaRuntimeGetVersion, int, 1000 * CUDA_MAJOR)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 2)
GIVES(cufftCreate, int, 1)
RETURNS(cudnnGetVersion, CUDA_MAJOR < 12 ? 8900 : 90800)

/* nvcc's code calls this before each launch, and goes on to cudaLaunchKernel if it gives 0. */
RETURNS(__cudaPushCallConfiguration, 0)
RETURNS(__cudaRegisterFatBinary, PAGE)
