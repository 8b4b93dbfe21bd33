/* The smoke test's helper for a platform that runs under an emulator. helper.py is the same for this host, and
 * describes the requests. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

typedef uintptr_t word;
typedef word (*function)(word, word, word, word, word, word, word, word);

static char line[1 << 22], output[1 << 16];

static void answer(const char *status, const void *data, size_t size) {
  printf("\n@multiep %s ", status);
  for (size_t i = 0; i < size; i++) printf("%02x", ((const unsigned char *)data)[i]);
  printf("\n");
  fflush(stdout);
}

static void answer_word(word value) { answer("ok", &value, sizeof value); }

static const char *next_field(void) {
  const char *field = strtok(NULL, " \r\n");
  return field ? field : "";
}

static word next_word(void) { return (word)strtoull(next_field(), NULL, 16); }

/* Never freed, and followed by zeroes so that it can serve as a string. */
static char *next_bytes(void) {
  const char *digits = next_field();
  size_t size = strlen(digits) / 2;
  char *bytes = calloc(size + 2, 1);
  for (size_t i = 0; i < size; i++) bytes[i] = (char)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
  return bytes;
}

static void answer_from_loader(void *address) {
  if (address) {
    answer_word((word)address);
    return;
  }
#ifdef _WIN32
  char reason[64];
  snprintf(reason, sizeof reason, "the loader failed with error %lu", GetLastError());
#else
  const char *reason = dlerror();
#endif
  answer("no", reason, strlen(reason));
}

static void *open_library(const char *path) {
#ifdef _WIN32
  static wchar_t wide[32768];
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 32768);
  return LoadLibraryExW(wide, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
#else
  return dlopen(path, RTLD_NOW);
#endif
}

static void *find_symbol(word library, const char *name) {
#ifdef _WIN32
  return (void *)GetProcAddress((HMODULE)library, name);
#else
  return dlsym((void *)library, name);
#endif
}

int main(void) {
#ifdef _WIN32
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
#endif
  setvbuf(stdout, output, _IOFBF, sizeof output);
  while (fgets(line, sizeof line, stdin)) {
    const char *request = strtok(line, " \r\n");
    if (!strcmp(request, "open")) {
      answer_from_loader(open_library(next_bytes()));
    } else if (!strcmp(request, "put")) {
      answer_word((word)next_bytes());
    } else {
      word address = next_word(), a[8];
      if (!strcmp(request, "symbol")) {
        answer_from_loader(find_symbol(address, next_bytes()));
      } else if (!strcmp(request, "get")) {
        answer("ok", (void *)address, next_word());
      } else if (!strcmp(request, "text")) {
        answer("ok", (void *)address, strlen((char *)address));
      } else {
        for (int i = 0; i < 8; i++) a[i] = next_word();
        answer_word(((function)address)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]));
      }
    }
  }
  return 0;
}
