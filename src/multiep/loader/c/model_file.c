#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include "model_file.h"

#ifdef _WIN32

bool model_map(const PathLetter *path, ModelBytes *bytes) {
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  const HANDLE file = CreateFileW(path, GENERIC_READ, sharing, NULL, OPEN_EXISTING, 0, NULL);
  LARGE_INTEGER length;
  *bytes = (ModelBytes){0};
  if (file == INVALID_HANDLE_VALUE) return true;
  bool is_read = GetFileType(file) == FILE_TYPE_DISK && GetFileSizeEx(file, &length);
  if (is_read && length.QuadPart) {
    const HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READONLY, (DWORD)length.HighPart, length.LowPart, NULL);
    const void *data = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0) : NULL;
    if (mapping) CloseHandle(mapping);
    if (data) *bytes = (ModelBytes){data, (size_t)length.QuadPart};
    is_read = data != NULL;
  }
  CloseHandle(file);
  return is_read;
}

void model_unmap(ModelBytes bytes) {
  if (bytes.data) UnmapViewOfFile(bytes.data);
}

#else

bool model_map(const PathLetter *path, ModelBytes *bytes) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat facts;
  *bytes = (ModelBytes){0};
  if (file < 0) return true;
  bool is_read = !fstat(file, &facts) && (S_ISREG(facts.st_mode) || S_ISDIR(facts.st_mode));
  if (is_read && S_ISREG(facts.st_mode) && facts.st_size) {
    const void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    is_read = data != MAP_FAILED;
    if (is_read) *bytes = (ModelBytes){data, (size_t)facts.st_size};
  }
  close(file);
  return is_read;
}

void model_unmap(ModelBytes bytes) {
  if (bytes.data) munmap((void *)bytes.data, bytes.size);
}

#endif
