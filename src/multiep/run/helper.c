/* The smoke test's helper for a platform that runs under an emulator. helper.py is the same for this host, and
 * describes the requests.
 *
 * With LINKED, a static core is part of this program. The one argument is that archive's path in hexadecimal, and to
 * open that path gives the program itself. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <time.h>
#endif

typedef uintptr_t word;
typedef word (*function)(word, word, word, word, word, word, word, word);

static char line[1 << 22], output[1 << 16];

#ifdef LINKED
extern const char *export_names[];
extern void (*exports[])(void);
#endif

static void answer(const char *status, const void *data, size_t size) {
  printf("\n@multiep %s ", status);
  for (const unsigned char *byte = data; size--; byte++) {
    putchar("0123456789abcdef"[*byte >> 4]);
    putchar("0123456789abcdef"[*byte & 15]);
  }
  printf("\n");
  fflush(stdout);
}

static void answer_word(word value) { answer("ok", &value, sizeof value); }

static const char *next_field(void) {
  const char *field = strtok(NULL, " \r\n");
  return field ? field : "";
}

static word next_word(void) { return (word)strtoull(next_field(), NULL, 16); }

static char *decode(const char *digits, char *bytes) {
  for (char *next = bytes; digits[0] && digits[1]; digits += 2)
    *next++ = (char)strtoul((char[]){digits[0], digits[1], 0}, NULL, 16);
  return bytes;
}

/* Never freed, and followed by zeroes so that it can serve as a string. */
static char *next_bytes(void) {
  const char *digits = next_field();
  return decode(digits, calloc(strlen(digits) / 2 + 2, 1));
}

static uint64_t nanoseconds(void) {
#ifdef _WIN32
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
#else
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
#endif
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
  if (!reason) reason = "there is no such symbol";
#endif
  answer("no", reason, strlen(reason));
}

static void *open_library(const char *path, const char *archive) {
  if (!strcmp(path, archive)) return line; /* any address that is no library's handle */
#ifdef _WIN32
  static wchar_t wide[32768];
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 32768);
  return LoadLibraryExW(wide, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
#else
  return dlopen(path, RTLD_NOW);
#endif
}

static void *find_symbol(word library, const char *name) {
#ifdef LINKED
  if (library == (word)line) {
    for (int i = 0; export_names[i]; i++)
      if (!strcmp(export_names[i], name)) return (void *)exports[i];
    return NULL;
  }
#endif
#ifdef _WIN32
  return (void *)GetProcAddress((HMODULE)library, name);
#else
  return dlsym((void *)library, name);
#endif
}

int main(int count, char **arguments) {
  const char *archive = count > 1 ? decode(arguments[1], calloc(strlen(arguments[1]), 1)) : "";
#ifdef _WIN32
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
#endif
  setvbuf(stdout, output, _IOFBF, sizeof output);
  while (fgets(line, sizeof line, stdin)) {
    const char *request = strtok(line, " \r\n");
    if (!strcmp(request, "open")) {
      answer_from_loader(open_library(next_bytes(), archive));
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
      } else if (!strcmp(request, "set")) {
        answer_word((word)decode(next_field(), (char *)address));
      } else {
        for (int i = 0; i < 8; i++) a[i] = next_word();
        uint64_t start = nanoseconds(), result[2];
        result[0] = ((function)address)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
        result[1] = nanoseconds() - start;
        answer("ok", result, strcmp(request, "time") ? sizeof result[0] : sizeof result);
      }
    }
  }
  return 0;
}
