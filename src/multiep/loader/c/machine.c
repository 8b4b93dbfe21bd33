#include "machine.h"

#include "libraries.h"
#include "system.h"

#ifdef _WIN32
#define CUDA_DRIVER "nvcuda.dll"
#define NVML "nvml.dll"
#else
#define CUDA_DRIVER "libcuda.so.1"
#define NVML "libnvidia-ml.so.1"
#endif
#define VISIBLE_GPUS "CUDA_VISIBLE_DEVICES"

/* The driver's libraries stay loaded. */
static void ask_nvml_for_version(Machine *machine) {
  const char *why;
  void *nvml = library_open(NVML, (Search){0}, &why);
  if (!nvml) return;
  int (*start)(void) = (int (*)(void))system_function(nvml, "nvmlInit_v2");
  int (*stop)(void) = (int (*)(void))system_function(nvml, "nvmlShutdown");
  int (*version)(char *, unsigned) = (int (*)(char *, unsigned))system_function(nvml, "nvmlSystemGetDriverVersion");
  if (!start || !version || start()) return;
  if (version(machine->driver, sizeof machine->driver - 1)) machine->driver[0] = 0;
  if (stop) stop();
}

static void take_version_of_branch(Machine *machine, List driver_branches) {
  const char *driver = "";
  FOR_EACH(const DriverBranch, branch, driver_branches) if (branch->toolkit <= machine->toolkit) driver = branch->driver;
  for (size_t at = 0; driver[at] && at < sizeof machine->driver - 1; at++) machine->driver[at] = driver[at];
}

static void ask_for_gpus(void *answer, void *cuda) {
  Machine *machine = answer;
  enum { MAJOR = 75, MINOR = 76, NO_DEVICE = 100 };
  int (*start)(unsigned) = (int (*)(unsigned))system_function(cuda, "cuInit");
  int (*count_of)(int *) = (int (*)(int *))system_function(cuda, "cuDeviceGetCount");
  int (*device_at)(int *, int) = (int (*)(int *, int))system_function(cuda, "cuDeviceGet");
  int (*attribute)(int *, int, int) = (int (*)(int *, int, int))system_function(cuda, "cuDeviceGetAttribute");
  if (!start || !count_of || !device_at || !attribute) return;
  int count = 0, id = 0, error = start(0);
  if (!error) error = count_of(&count);
  for (; !error && id < count && id < MOST_GPUS; id++) {
    int device = 0, major = 0, minor = 0;
    error = device_at(&device, id);
    if (!error) error = attribute(&major, MAJOR, device);
    if (!error) error = attribute(&minor, MINOR, device);
    machine->gpus[id] = 10 * major + minor;
  }
  machine->error = error;
  machine->gpu_count = error ? 0 : id;
  machine->state = error && error != NO_DEVICE ? DRIVER_FAILS : machine->gpu_count ? HAS_GPUS : NO_GPU;
}

/* Once the driver has started in a process, CUDA fails in every child that the process forks. Programs fork their
 * workers before they use CUDA, and must not lose it by our asking. */
static bool ask_without_starting(Machine *machine, void *cuda) {
  enum { NOT_STARTED = 3 };
  int count, (*count_of)(int *) = (int (*)(int *))system_function(cuda, "cuDeviceGetCount");
  return count_of && count_of(&count) == NOT_STARTED && system_ask_copy(ask_for_gpus, machine, sizeof *machine, cuda);
}

Machine machine_ask(List driver_branches, bool may_start_driver) {
  Machine machine = {.state = NO_DRIVER, .cause = CUDA_DRIVER " lacks some of its functions"};
  if (!library_files(CUDA_DRIVER, (Search){0}).count) return machine;
  machine.state = BROKEN_DRIVER;
  void *cuda = library_open(CUDA_DRIVER, (Search){0}, &machine.cause);
  int (*version)(int *) = cuda ? (int (*)(int *))system_function(cuda, "cuDriverGetVersion") : NULL;
  if (!version) return machine;
  machine.error = version(&machine.toolkit);
  if (machine.error) {
    machine.state = DRIVER_FAILS;
  } else if (!ask_without_starting(&machine, cuda)) {
    if (may_start_driver) ask_for_gpus(&machine, cuda);
    else machine.state = GPUS_NOT_ASKED;
  }
  if (machine.state == HAS_GPUS && may_start_driver) ask_nvml_for_version(&machine);
  if (!machine.driver[0]) take_version_of_branch(&machine, driver_branches);
  if (!machine.driver[0] && driver_branches.count) machine.driver[0] = '0'; /* older than every branch */
  return machine;
}

static bool ask_nvml_for_gpus(Machine *machine) {
  const char *why;
  void *nvml = library_open(NVML, (Search){0}, &why);
  if (!nvml) return false;
  int (*start)(void) = (int (*)(void))system_function(nvml, "nvmlInit_v2");
  int (*stop)(void) = (int (*)(void))system_function(nvml, "nvmlShutdown");
  int (*version)(char *, unsigned) = (int (*)(char *, unsigned))system_function(nvml, "nvmlSystemGetDriverVersion");
  int (*count_of)(unsigned *) = (int (*)(unsigned *))system_function(nvml, "nvmlDeviceGetCount_v2");
  int (*device_at)(unsigned, void **) = (int (*)(unsigned, void **))system_function(nvml, "nvmlDeviceGetHandleByIndex_v2");
  int (*capability)(void *, int *, int *) =
      (int (*)(void *, int *, int *))system_function(nvml, "nvmlDeviceGetCudaComputeCapability");
  if (!start || !stop || !version || !count_of || !device_at || !capability || start()) return false;
  unsigned count = 0;
  bool has_failed = version(machine->driver, sizeof machine->driver - 1) || count_of(&count);
  for (unsigned id = 0; !has_failed && id < count && id < MOST_GPUS; id++) {
    void *device = NULL;
    int major = 0, minor = 0;
    has_failed = device_at(id, &device) || capability(device, &major, &minor);
    machine->gpus[machine->gpu_count++] = 10 * major + minor;
  }
  stop();
  machine->state = HAS_GPUS;
  return !has_failed && count;
}

/* NVML lists the hidden GPUs too, and numbers them its own way. That makes no difference if they are all alike. */
static bool is_as_cuda_sees_it(const Machine *machine, const char *visible) {
  for (int id = 1; visible && id < machine->gpu_count; id++)
    if (machine->gpus[id] != machine->gpus[0]) return false;
  return !visible || text_starts_with(visible, "GPU-") || text_starts_with(visible, "MIG-") ||
         (*visible >= '0' && *visible <= '9' && text_number(visible) < machine->gpu_count);
}

Machine machine_ask_nvml_first(List driver_branches) {
  const char *visible = system_variable(VISIBLE_GPUS);
  Machine machine = machine_ask(driver_branches, false);
  if (machine.state != GPUS_NOT_ASKED) return machine;
  if (visible ? *visible == '-' : system_has_variable(VISIBLE_GPUS)) machine.state = NO_GPU;
  else if (!ask_nvml_for_gpus(&machine) || !is_as_cuda_sees_it(&machine, visible)) return machine_ask(driver_branches, true);
  return machine;
}

static const GpuRange *range_of(List serves, int sm) {
  FOR_EACH(const GpuRange, range, serves) if (sm >= range->lowest && (!range->highest || sm <= range->highest)) return range;
  return NULL;
}

const GpuRange *machine_range(const Machine *machine, List serves, int sm) {
  const GpuRange *range = range_of(serves, sm);
  return range && !version_is_older(machine->driver, range->driver) ? range : NULL;
}

static const char *old_driver(const Machine *machine, const GpuRange *range) {
  const char *which = text_equal(machine->driver, "0")
                          ? text_format("it stops at CUDA %d.%d", machine->toolkit / 1000, machine->toolkit % 1000 / 10)
                          : text_format("it is %s", machine->driver);
  return text_format("the NVIDIA driver is too old: %s, and %s or later is needed. Update the driver.", which, range->driver);
}

static const char *unserved_gpu(List serves, int sm) {
  List spans = {0};
  bool is_too_old = true;
  for (size_t at = 0; at < serves.count; at++) {
    const GpuRange *first = serves.items[at], *last = first;
    while (at + 1 < serves.count && ((const GpuRange *)serves.items[at + 1])->lowest == last->highest + 1)
      last = serves.items[++at];
    is_too_old &= sm < first->lowest;
    list_add(&spans, !last->highest                   ? text_format("%d and later", first->lowest)
                     : last->highest == first->lowest ? text_format("%d", first->lowest)
                                                      : text_format("%d to %d", first->lowest, last->highest));
  }
  return text_format("the GPU is %s: it is SM %d, and this build serves SM %s. Use a build for that GPU, or another provider.",
                     is_too_old ? "too old" : "not served", sm, text_joined(spans, ", "));
}

static const char *why_no_gpu_is_served(const Machine *machine, List serves) {
  const GpuRange *with_later_driver = NULL;
  int newest = 0;
  for (int id = 0; id < machine->gpu_count; id++) {
    const int sm = machine->gpus[id];
    if (machine_range(machine, serves, sm)) return NULL;
    if (!with_later_driver) with_later_driver = range_of(serves, sm);
    if (sm > newest) newest = sm;
  }
  return with_later_driver ? old_driver(machine, with_later_driver) : unserved_gpu(serves, newest);
}

const char *machine_why_not(const Machine *machine, List serves) {
  switch (machine->state) {
    case NO_DRIVER:
      return "there is no NVIDIA driver (" CUDA_DRIVER " is missing). If this machine has an NVIDIA GPU, install its driver.";
    case BROKEN_DRIVER: return text_format("the NVIDIA driver is not whole: %s. Install the driver again.", machine->cause);
    case DRIVER_FAILS:
      return text_format("the NVIDIA driver fails with CUDA error %d. Restart the machine, or install the driver again.",
                         machine->error);
    case NO_GPU: return "the NVIDIA driver finds no GPU. If this machine has one, check CUDA_VISIBLE_DEVICES.";
    case GPUS_NOT_ASKED:
      FOR_EACH(const GpuRange, range, serves) if (!version_is_older(machine->driver, range->driver)) return NULL;
      return old_driver(machine, serves.items[0]);
    default: return why_no_gpu_is_served(machine, serves);
  }
}
