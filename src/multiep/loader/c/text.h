/* Strings and lists, with no C library. Text is UTF-8.
 *
 * What the loader works out lasts as long as the process, so only memory that a repeated call takes is ever released. */
#ifndef MULTIEP_TEXT_H
#define MULTIEP_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A list of pointers. One of zeros is empty. */
typedef struct List {
  void **items;
  size_t count;
} List;

#define FOR_EACH(type, item, list) \
  for (type *item, **item##_at = (type **)(list).items, **item##_end = item##_at ? item##_at + (list).count : NULL; \
       item##_at != item##_end && (item = *item##_at, true); item##_at++)

void list_add(List *list, const void *item);
void list_extend(List *list, List more);
/* Equal items keep their order. */
void list_sort(List *list, bool (*comes_before)(const void *item, const void *other));
bool list_has_text(List list, const char *text);

size_t text_length(const char *text);
bool text_equal(const char *text, const char *other);
bool text_equal_in_any_case(const char *text, const char *other);
bool text_starts_with(const char *text, const char *start);
char *text_copy(const char *text, size_t length);
char *text_trimmed(const char *text);
/* Knows %s and %d. */
char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
char *text_joined(List texts, const char *between);
/* Returns the pieces between any of the separators, the empty ones too. */
List text_split(const char *text, const char *separators);
/* Returns the number with which a text starts, or 0. */
int text_number(const char *text);
/* Returns one number of a version such as 1.26.0, counting from 0, or -1 if it has no such part. */
int version_part(const char *version, int index);
/* Compares as far as both versions go: 528 is not older than 528.33. */
bool version_is_older(const char *version, const char *other);

char *path_join(const char *folder, const char *name);
char *path_folder(const char *path);
const char *path_name(const char *path);

#endif
