/* A library that uses ONNX Runtime as it loads, and so under the loader lock. EARLY_CALL makes it call a slot too. */
#define _GNU_SOURCE
#include "portable.h"

const OrtApi *table;

__attribute__((constructor)) static void start(void) {
  char **names;
  int count;
  table = ((const OrtApiBase *(*)(void))find(open_library(LOADER), "OrtGetApiBase"))()->GetApi(API_VERSION);
  if (getenv("EARLY_CALL") && table->GetAvailableProviders(&names, &count)) abort();
}
