/* A stand-in for NVIDIA's driver and for NVML. machine.txt has: cuInit's error, the CUDA version, the driver, the SMs. */
#include <stdio.h>
#include <string.h>

static int toolkit, count, gpus[16];
static char driver[32];

int cuInit(unsigned flags) {
  int error = 999;
  FILE *file = fopen("machine.txt", "r");
  fscanf(file, "%d %d %31s", &error, &toolkit, driver);
  for (count = 0; fscanf(file, "%d", gpus + count) == 1;) count++;
  fclose(file);
  return error;
}
int cuDriverGetVersion(int *version) { return cuInit(0), *version = toolkit, 0; } /* it needs no cuInit first */
int cuDeviceGetCount(int *found) { return *found = count, 0; }
int cuDeviceGet(int *device, int id) { return *device = id + 100, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == 75 ? gpus[device - 100] / 10 : gpus[device - 100] % 10;
  return attribute != 75 && attribute != 76;
}

int nvmlInit_v2(void) { return cuInit(0) || !strcmp(driver, "-"); }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "%s", driver), 0; }
int nvmlShutdown(void) { return 0; }
