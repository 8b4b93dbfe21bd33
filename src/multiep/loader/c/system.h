/* All that the loader asks of the operating system. Paths are absolute. */
#ifndef MULTIEP_SYSTEM_H
#define MULTIEP_SYSTEM_H

#include "text.h"

#if defined(_WIN32)
#define PATH_SEPARATOR '\\'
#define LIBRARY_FILE(stem) stem ".dll"
#define SEARCH_VARIABLE "PATH"
#elif defined(__APPLE__)
#define PATH_SEPARATOR '/'
#define LIBRARY_FILE(stem) "lib" stem ".dylib"
#define SEARCH_VARIABLE "DYLD_LIBRARY_PATH"
#else
#define PATH_SEPARATOR '/'
#define LIBRARY_FILE(stem) "lib" stem ".so"
#define SEARCH_VARIABLE "LD_LIBRARY_PATH"
#endif

/* Elsewhere a file may say where its imports lie, and the system's own error names one that is missing. */
#ifdef _WIN32
enum { SYSTEM_FINDS_IMPORTS = 0 };
#else
enum { SYSTEM_FINDS_IMPORTS = 1 };
#endif

typedef void (*Function)(void);

/* Returns zeroed memory, and never NULL. */
void *system_allocate(size_t size);
void system_release(void *memory);
/* Returns how many of these bytes can be read without a fault. */
size_t system_readable(const void *start, size_t size);
void system_print_error(const char *text);

/* Returns NULL for a variable that is not set, or is empty. */
char *system_variable(const char *name);
bool system_has_variable(const char *name); /* even an empty one */
void system_set_variable(const char *name, const char *value);

bool system_is_absolute(const char *path);
bool system_has_file(const char *path);
/* Returns a file's bytes and a NUL, or NULL if it cannot be read or is larger than the limit. size may be NULL. */
char *system_read_file(const char *path, size_t limit, size_t *size);
/* Returns the names in a folder, but for those that start with a dot. */
List system_list_folder(const char *folder);
/* Returns the paths of the file that holds this code: as it was loaded, and then with links followed. */
List system_own_paths(void);
/* Returns the folder of this user's application data, or NULL. */
char *system_user_folder(void);

/* Returns where the system itself may have a library of this name, and never a place in the working folder. */
List system_library_paths(const char *name);
/* Returns the entries of SEARCH_VARIABLE, the relative ones too. */
List system_search_variable(void);
/* Returns the path of the library that the process has loaded under this name, or NULL. */
char *system_loaded_path(const char *name);
/* Returns the names of the libraries that a file imports, without running any of it. */
List system_imports(const char *path);
/* Returns why a file is plainly no whole library, or NULL. It reads only the headers. */
const char *system_why_damaged(const char *path);
/* Returns a library, or NULL and the cause. */
void *system_open_library(const char *path, const char **why);
void system_close_library(void *library);
Function system_function(void *library, const char *name);
/* Lets libraries open those in this folder by name alone, where their own files cannot say so. */
void system_add_library_folder(const char *folder);
/* Tells whether this thread is running a library's initialisers. Other threads can then load nothing, or not start. */
bool system_holds_loader_lock(void);
/* Has a copy of this process fill in an answer. Returns false if it cannot, and then leaves the answer as it was. */
bool system_ask_copy(void (*ask)(void *answer, void *subject), void *answer, size_t size, void *subject);

#endif
