/* Finds and loads libraries, always by a whole path, so that none comes from the working folder. */
#ifndef MULTIEP_LIBRARIES_H
#define MULTIEP_LIBRARIES_H

#include "text.h"

typedef struct Search {
  List folders;    /* they come before the system's folders, and those before the search variable's */
  bool stops_here; /* it goes no further than the folders */
} Search;

/* Returns the files of that name, in the order of the search. One that the process has loaded is the only one. */
List library_files(const char *name, Search search);
/* Returns the library at a path, or NULL and the cause. The search serves for what it imports. */
void *library_open_file(const char *path, Search search, const char **why);
/* Returns the first file of that name that loads, or NULL and the cause. */
void *library_open(const char *name, Search search, const char **why);
/* Where the system would give a bare code for a missing one, loads what a file imports, but for the names to leave,
 * and adds it to opened. Returns NULL, or the cause. */
const char *library_open_imports(const char *path, Search search, List leave, List *opened);

#endif
