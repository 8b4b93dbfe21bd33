/* The system layer for Linux and macOS. */
#ifndef _WIN32
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <execinfo.h>
#include <link.h>
#include <sys/auxv.h>
#endif

#include "system.h"

void *system_allocate(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) abort();
  return memory;
}

void system_release(void *memory) { free(memory); }

size_t system_readable(const void *start, size_t size) {
  enum { SMALLEST_PAGE = 4096 };
  size_t readable = 0;
  int ends[2];
  if (pipe(ends)) return 0;
  /* The kernel gives an error for an address at which the process would fault. */
  while (readable < size && write(ends[1], (const char *)start + readable, 1) == 1)
    readable += SMALLEST_PAGE - ((uintptr_t)start + readable) % SMALLEST_PAGE;
  close(ends[0]);
  close(ends[1]);
  return readable < size ? readable : size;
}

void system_print_error(const char *text) {
  const ssize_t written = write(STDERR_FILENO, text, strlen(text));
  (void)written;
}

static pthread_mutex_t environment_lock = PTHREAD_MUTEX_INITIALIZER; /* nothing is loaded while it is held */

/* A set-user-ID program must not let its caller choose the code that it runs. */
static bool is_privileged(void) {
#ifdef __linux__
  return getauxval(AT_SECURE) != 0;
#else
  return issetugid() != 0;
#endif
}

char *system_variable(const char *name) {
  pthread_mutex_lock(&environment_lock);
  const char *value = is_privileged() ? NULL : getenv(name);
  char *copy = value && *value ? text_format("%s", value) : NULL;
  pthread_mutex_unlock(&environment_lock);
  return copy;
}

bool system_has_variable(const char *name) {
  pthread_mutex_lock(&environment_lock);
  const bool is_set = getenv(name) != NULL;
  pthread_mutex_unlock(&environment_lock);
  return is_set;
}

void system_set_variable(const char *name, const char *value) {
  pthread_mutex_lock(&environment_lock);
  const char *present = getenv(name);
  if (!present || !text_equal(present, value)) setenv(name, value, 1);
  pthread_mutex_unlock(&environment_lock);
}

bool system_is_absolute(const char *path) { return *path == '/'; }

bool system_has_file(const char *path) { return access(path, F_OK) == 0; }

static int open_to_read(const char *path) { return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

char *system_read_file(const char *path, size_t limit, size_t *size) {
  const int file = open_to_read(path);
  if (file < 0) return NULL;
  const off_t length = lseek(file, 0, SEEK_END);
  char *bytes = length >= 0 && (size_t)length <= limit ? system_allocate((size_t)length + 1) : NULL;
  if (bytes && pread(file, bytes, (size_t)length, 0) != length) {
    system_release(bytes);
    bytes = NULL;
  }
  close(file);
  if (bytes && size) *size = (size_t)length;
  return bytes;
}

List system_list_folder(const char *folder) {
  List names = {0};
  DIR *listing = opendir(folder);
  if (!listing) return names;
  for (const struct dirent *entry; (entry = readdir(listing));)
    if (entry->d_name[0] != '.') list_add(&names, text_format("%s", entry->d_name));
  closedir(listing);
  return names;
}

static List own_paths;

/* The name by which it was loaded may be relative, so it is settled before the program can change its folder. */
__attribute__((constructor)) static void find_own_paths(void) {
  Dl_info own;
  if (own_paths.count || !dladdr(&own_paths, &own) || !own.dli_fname) return;
  const char *folder = realpath(path_join(*path_folder(own.dli_fname) ? path_folder(own.dli_fname) : ".", "."), NULL);
  const char *followed = realpath(own.dli_fname, NULL);
  if (folder) list_add(&own_paths, path_join(folder, path_name(own.dli_fname)));
  if (followed) list_add(&own_paths, followed);
}

List system_own_paths(void) {
  find_own_paths(); /* another library's initialiser may come before ours */
  return own_paths;
}

char *system_user_folder(void) {
  char *data = system_variable("XDG_DATA_HOME"), *home = system_variable("HOME");
  if (data && system_is_absolute(data)) return data;
  return home && system_is_absolute(home) ? path_join(home, ".local/share") : NULL;
}

List system_search_variable(void) {
  const char *value = system_variable(SEARCH_VARIABLE);
  return text_split(value ? value : "", ":;");
}

void system_close_library(void *library) { dlclose(library); }

Function system_function(void *library, const char *name) { return (Function)dlsym(library, name); }

void system_add_library_folder(const char *folder) { (void)folder; }

bool system_ask_copy(void (*ask)(void *, void *), void *answer, size_t size, void *subject) {
  enum { MOST_MILLISECONDS = 60 * 1000 };
  int ends[2], waited;
  if (pipe(ends)) return false;
  const pid_t copy = fork();
  if (copy == 0) {
    ask(answer, subject);
    _exit(write(ends[1], answer, size) < 0);
  }
  close(ends[1]);
  struct pollfd reader = {.fd = ends[0], .events = POLLIN};
  do waited = poll(&reader, 1, MOST_MILLISECONDS);
  while (waited < 0 && errno == EINTR);
  const bool has_answer = waited > 0 && read(ends[0], answer, size) == (ssize_t)size; /* a short write is never split */
  close(ends[0]);
  if (copy > 0 && waited <= 0) kill(copy, SIGKILL);
  while (copy > 0 && waitpid(copy, NULL, 0) < 0 && errno == EINTR) continue;
  return has_answer;
}

#ifdef __linux__

static uint32_t number_at(const char *bytes) {
  uint32_t number;
  memcpy(&number, bytes, sizeof number);
  return number;
}

/* Adds what ldconfig has listed. Given a bare name, dlopen would first try LD_LIBRARY_PATH's relative entries. */
static void add_cached_paths(List *paths, const char *name) {
  enum { OLD_COUNT = 12, OLD_HEADER = 16, OLD_ENTRY = 12 };
  enum { ENTRY_COUNT = 20, HEADER = 48, ENTRY = 24, KEY = 4, VALUE = 8, PROCESSOR_LEVEL = 20 };
  size_t size = 0, start = 0;
  char *file = system_read_file("/etc/ld.so.cache", 64 << 20, &size);
  if (size >= OLD_HEADER && text_starts_with(file, "ld.so-1.7.0")) /* before glibc 2.32, an older table comes first */
    start = (OLD_HEADER + (size_t)OLD_ENTRY * number_at(file + OLD_COUNT) + 7) / 8 * 8;
  if (start + HEADER <= size && text_starts_with(file + start, "glibc-ld.so.cache1.1")) {
    const char *table = file + start;
    size -= start;
    for (size_t at = HEADER, left = number_at(table + ENTRY_COUNT); left && at + ENTRY <= size; at += ENTRY, left--) {
      const size_t key = number_at(table + at + KEY), value = number_at(table + at + VALUE);
      if (key < size && value < size && !number_at(table + at + PROCESSOR_LEVEL) && text_equal(table + key, name))
        list_add(paths, text_format("%s", table + value));
    }
  }
  system_release(file);
}

#ifdef __aarch64__
#define MULTIARCH "aarch64-linux-gnu"
#else
#define MULTIARCH "x86_64-linux-gnu"
#endif

List system_library_paths(const char *name) {
  static const char *const folders[] = {
      "/lib/" MULTIARCH, "/usr/lib/" MULTIARCH, "/lib64", "/usr/lib64", "/lib", "/usr/lib", "/run/opengl-driver/lib"};
  List paths = {0};
  add_cached_paths(&paths, name);
  for (size_t at = 0; at < COUNT(folders); at++) list_add(&paths, path_join(folders[at], name));
  return paths;
}

char *system_loaded_path(const char *name) {
  void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map *loaded = NULL;
  if (!library) return NULL;
  char *path = dlinfo(library, RTLD_DI_LINKMAP, &loaded) ? NULL : text_format("%s", loaded->l_name);
  dlclose(library);
  return path;
}

static bool read_at(int file, uint64_t place, void *bytes, size_t size) {
  return pread(file, bytes, size, (off_t)place) == (ssize_t)size;
}

/* Returns false past the last segment, and for a file that is not 64-bit ELF. */
static bool read_segment(int file, size_t number, Elf64_Phdr *segment) {
  Elf64_Ehdr header;
  return read_at(file, 0, &header, sizeof header) && !memcmp(header.e_ident, ELFMAG "\2", SELFMAG + 1) &&
         number < header.e_phnum && read_at(file, header.e_phoff + number * sizeof *segment, segment, sizeof *segment);
}

/* dlopen maps a file that was cut short, as by a broken download, and then dies of SIGBUS. */
const char *system_why_damaged(const char *path) {
  const int file = open_to_read(path);
  if (file < 0) return NULL;
  const uint64_t size = (uint64_t)lseek(file, 0, SEEK_END);
  Elf64_Ehdr header;
  bool is_short = !read_at(file, 0, &header, sizeof header);
  const bool is_elf = is_short || !memcmp(header.e_ident, ELFMAG, SELFMAG);
  if (!is_short && header.e_ident[EI_CLASS] == ELFCLASS64)
    is_short = header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr) > size;
  Elf64_Phdr segment;
  for (size_t at = 0; read_segment(file, at, &segment); at++)
    is_short |= segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size;
  close(file);
  return !is_elf ? "the file is not a library" : is_short ? "the file is cut short" : NULL;
}

static uint64_t place_of_address(int file, uint64_t address) {
  Elf64_Phdr segment;
  for (size_t at = 0; read_segment(file, at, &segment); at++)
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
      return segment.p_offset + (address - segment.p_vaddr);
  return 0;
}

static void add_imports(List *names, int file, uint64_t dynamic_section) {
  enum { MOST_ENTRIES = 128, LONGEST_NAME = 255 };
  Elf64_Dyn entries[MOST_ENTRIES + 1] = {0};
  uint64_t strings = 0;
  if (pread(file, entries, MOST_ENTRIES * sizeof *entries, (off_t)dynamic_section) < 0) return;
  for (const Elf64_Dyn *entry = entries; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == DT_STRTAB) strings = place_of_address(file, entry->d_un.d_ptr);
  for (const Elf64_Dyn *entry = entries; strings && entry->d_tag != DT_NULL; entry++) {
    char name[LONGEST_NAME + 1] = {0};
    if (entry->d_tag == DT_NEEDED && pread(file, name, LONGEST_NAME, (off_t)(strings + entry->d_un.d_val)) > 0)
      list_add(names, text_format("%s", name));
  }
}

List system_imports(const char *path) {
  List names = {0};
  const int file = open_to_read(path);
  if (file < 0) return names;
  Elf64_Phdr segment;
  for (size_t at = 0; read_segment(file, at, &segment); at++)
    if (segment.p_type == PT_DYNAMIC) add_imports(&names, file, segment.p_offset);
  close(file);
  return names;
}

/* glibc does not tell. It holds the lock where the program has called the dynamic linker, which has called us. */
bool system_holds_loader_lock(void) {
  void *callers[128];
  Dl_info caller;
  bool has_program_called = false; /* as a program starts, the dynamic linker is the outermost, and holds no lock */
  for (int left = backtrace(callers, COUNT(callers)); left--;) {
    if (!dladdr(callers[left], &caller)) continue;
    if ((uintptr_t)caller.dli_fbase != getauxval(AT_BASE)) has_program_called = true;
    else if (has_program_called) return true;
  }
  return false;
}

#else

List system_library_paths(const char *name) {
  List paths = {0};
  list_add(&paths, path_join("/usr/local/lib", name));
  return paths;
}

char *system_loaded_path(const char *name) {
  (void)name; /* on macOS a library is known by its path */
  return NULL;
}

List system_imports(const char *path) {
  (void)path; /* they are paths too */
  return (List){0};
}

const char *system_why_damaged(const char *path) {
  (void)path; /* dyld checks that itself */
  return NULL;
}

bool system_holds_loader_lock(void) { return false; /* it matters to NVIDIA's driver, and macOS has none */ }

#endif

void *system_open_library(const char *path, const char **why) {
  const char *damage = system_why_damaged(path);
  if (damage) {
    *why = damage;
    return NULL;
  }
  void *library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  if (!library) {
    const char *error = dlerror(), *own_name = text_format("%s: ", path);
    *why = text_format("%s", error + (text_starts_with(error, own_name) ? text_length(own_name) : 0));
  }
  return library;
}

#endif
