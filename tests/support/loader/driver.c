/* A driver with two habits of NVIDIA's: as it starts it waits for a thread of its own, which loads a library, and it
 * does not work in a child that was forked after it had started. DRIVER_SM is its one GPU. */
#define _GNU_SOURCE
#include "portable.h"

enum { NOT_STARTED = 3, MAJOR = 75 };
static _Atomic int started_in;

static void load_something(void *unused) { (void)unused, open_library("no-such-library"); }

int cuInit(unsigned flags) {
  Thread thread;
  (void)flags;
  if (started_in && started_in != getpid()) return NOT_STARTED;
  start_thread(&thread, load_something, NULL);
  join_thread(&thread);
  started_in = getpid();
  return 0;
}

int cuDriverGetVersion(int *version) { return *version = 12080, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, started_in == getpid() ? 0 : NOT_STARTED; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetAttribute(int *value, int which) {
  const int sm = atoi(getenv("DRIVER_SM"));
  return *value = which == MAJOR ? sm / 10 : sm % 10, 0;
}
