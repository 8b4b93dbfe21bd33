/* Asks NVIDIA's driver about the machine. It needs text.c, libraries.c and the system layer, and nothing of a loader. */
#ifndef MULTIEP_MACHINE_H
#define MULTIEP_MACHINE_H

#include "rules.h"

enum { MOST_GPUS = 64 };

typedef struct Machine {
  enum { NO_DRIVER, BROKEN_DRIVER, DRIVER_FAILS, NO_GPU, GPUS_NOT_ASKED, HAS_GPUS } state;
  int error;           /* CUDA's, where the driver fails */
  int toolkit;         /* the newest CUDA that the driver serves, such as 12080 */
  char driver[80];     /* such as 551.61; only the branch where NVML is absent; empty if unknown */
  int gpu_count;
  int gpus[MOST_GPUS]; /* SM numbers, such as 86, by CUDA's device id */
  const char *cause;   /* why a broken driver does not load */
} Machine;

/* The driver starts threads and waits for them, so it may not start in a thread that holds the loader lock. */
Machine machine_ask(List driver_branches, bool may_start_driver);
/* Starts CUDA only if NVML cannot tell which GPUs that would find. The GPUs are then in no particular order. */
Machine machine_ask_nvml_first(List driver_branches);
/* Returns the range by which these serve one GPU with the machine's driver, or NULL. */
const GpuRange *machine_range(const Machine *machine, List serves, int sm);
/* Returns NULL if these ranges serve one of the machine's GPUs, or else the cause and the fix. */
const char *machine_why_not(const Machine *machine, List serves);

#endif
