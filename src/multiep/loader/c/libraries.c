#include "libraries.h"

#include "system.h"

enum { DEEPEST_IMPORT = 4 }; /* libraries may import each other */

static void add_if_there(List *files, const char *path) {
  if (system_is_absolute(path) && !list_has_text(*files, path) && system_has_file(path)) list_add(files, path);
}

List library_files(const char *name, Search search) {
  List files = {0};
  /* Importers would get that one, whichever other were loaded. */
  const char *loaded = search.stops_here ? NULL : system_loaded_path(name);
  if (loaded) {
    list_add(&files, loaded);
    return files;
  }
  FOR_EACH(const char, folder, search.folders) add_if_there(&files, path_join(folder, name));
  if (search.stops_here) return files;
  const List in_system = system_library_paths(name), entries = system_search_variable();
  FOR_EACH(const char, path, in_system) add_if_there(&files, path);
  FOR_EACH(const char, entry, entries) if (system_is_absolute(entry)) add_if_there(&files, path_join(entry, name));
  return files;
}

static void *open_named(const char *name, Search search, int depth, const char **why);

static const char *open_imports(const char *path, Search search, int depth, List leave, List *opened) {
  const List imports = system_imports(path);
  Search further = {0};
  list_add(&further.folders, path_folder(path));
  list_extend(&further.folders, search.folders);
  FOR_EACH(const char, name, imports) {
    const char *why = NULL;
    if (list_has_text(leave, name)) continue;
    void *library = open_named(name, further, depth + 1, &why);
    if (library) list_add(opened, library);
    else if (!SYSTEM_FINDS_IMPORTS) return why;
  }
  return NULL;
}

static void *open_file(const char *path, Search search, int depth, const char **why) {
  const char *cause = NULL;
  void *library = system_open_library(path, &cause);
  if (!library && depth < DEEPEST_IMPORT) { /* the system looks for its imports in fewer places */
    List imports = {0};
    const char *lack = open_imports(path, search, depth, (List){0}, &imports);
    if (lack) cause = lack;
    else if (imports.count) library = system_open_library(path, &cause);
    FOR_EACH(void, import, imports) system_close_library(import);
  }
  if (!library) *why = text_format("%s does not load (%s)", path, cause);
  return library;
}

static void *open_named(const char *name, Search search, int depth, const char **why) {
  const List files = library_files(name, search);
  const char *first_cause = NULL, *cause = NULL;
  FOR_EACH(const char, path, files) {
    void *library = open_file(path, search, depth, &cause);
    if (library) return library;
    if (!first_cause) first_cause = cause;
  }
  *why = first_cause ? first_cause : text_format("%s is missing", name);
  return NULL;
}

void *library_open_file(const char *path, Search search, const char **why) { return open_file(path, search, 0, why); }

void *library_open(const char *name, Search search, const char **why) { return open_named(name, search, 0, why); }

const char *library_open_imports(const char *path, Search search, List leave, List *opened) {
  return SYSTEM_FINDS_IMPORTS ? NULL : open_imports(path, search, 0, leave, opened);
}
