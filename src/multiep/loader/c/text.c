#include "text.h"

#include <stdarg.h>

#include "system.h"

void list_add(List *list, const void *item) {
  const bool is_full = (list->count & (list->count - 1)) == 0; /* its room is a power of two */
  if (is_full) {
    void **grown = system_allocate(sizeof *grown * (list->count ? 2 * list->count : 1));
    for (size_t at = 0; at < list->count; at++) grown[at] = list->items[at];
    system_release(list->items);
    list->items = grown;
  }
  list->items[list->count++] = (void *)item;
}

void list_extend(List *list, List more) { FOR_EACH(void, item, more) list_add(list, item); }

void list_sort(List *list, bool (*comes_before)(const void *, const void *)) {
  for (size_t next = 1; next < list->count; next++) {
    void *item = list->items[next];
    size_t at = next;
    for (; at && comes_before(item, list->items[at - 1]); at--) list->items[at] = list->items[at - 1];
    list->items[at] = item;
  }
}

bool list_has_text(List list, const char *text) {
  FOR_EACH(const char, item, list) if (text_equal(item, text)) return true;
  return false;
}

size_t text_length(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

bool text_equal(const char *text, const char *other) {
  while (*text && *text == *other) text++, other++;
  return *text == *other;
}

static int lower_case(char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; }

bool text_equal_in_any_case(const char *text, const char *other) {
  while (*text && lower_case(*text) == lower_case(*other)) text++, other++;
  return *text == *other;
}

bool text_starts_with(const char *text, const char *start) {
  while (*start && *text == *start) text++, start++;
  return !*start;
}

static bool is_one_of(char letter, const char *letters) {
  while (*letters && *letters != letter) letters++;
  return *letters != 0;
}

char *text_copy(const char *text, size_t length) {
  char *copy = system_allocate(length + 1);
  for (size_t at = 0; at < length; at++) copy[at] = text[at];
  return copy;
}

char *text_trimmed(const char *text) {
  const char *const around = " \t\r\""; /* cmd.exe keeps quotes and spaces in a variable's value */
  while (is_one_of(*text, around)) text++;
  size_t length = text_length(text);
  while (length && is_one_of(text[length - 1], around)) length--;
  return text_copy(text, length);
}

/* With no room to write to, it only counts. */
typedef struct Writer {
  char *room;
  size_t length;
} Writer;

static void write_letter(Writer *writer, char letter) {
  if (writer->room) writer->room[writer->length] = letter;
  writer->length++;
}

static void write_digits(Writer *writer, unsigned number) {
  if (number >= 10) write_digits(writer, number / 10);
  write_letter(writer, (char)('0' + number % 10));
}

static void write_format(Writer *writer, const char *format, va_list values) {
  for (; *format; format++) {
    if (*format != '%') {
      write_letter(writer, *format);
    } else if (*++format == 's') {
      for (const char *text = va_arg(values, const char *); *text; text++) write_letter(writer, *text);
    } else {
      const int number = va_arg(values, int);
      if (number < 0) write_letter(writer, '-');
      write_digits(writer, number < 0 ? 0u - (unsigned)number : (unsigned)number);
    }
  }
}

char *text_format(const char *format, ...) {
  Writer counter = {0};
  va_list values;
  va_start(values, format);
  write_format(&counter, format, values);
  va_end(values);
  Writer writer = {.room = system_allocate(counter.length + 1)};
  va_start(values, format);
  write_format(&writer, format, values);
  va_end(values);
  return writer.room;
}

char *text_joined(List texts, const char *between) {
  char *joined = text_copy("", 0);
  for (size_t at = 0; at < texts.count; at++) {
    char *longer = text_format("%s%s%s", joined, at ? between : "", (const char *)texts.items[at]);
    system_release(joined);
    joined = longer;
  }
  return joined;
}

List text_split(const char *text, const char *separators) {
  List pieces = {0};
  for (const char *end = text;; end++) {
    if (*end && !is_one_of(*end, separators)) continue;
    list_add(&pieces, text_copy(text, (size_t)(end - text)));
    if (!*end) return pieces;
    text = end + 1;
  }
}

static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

int text_number(const char *text) {
  int number = 0;
  for (int digits = 0; digits < 9 && is_digit(text[digits]); digits++) number = 10 * number + text[digits] - '0';
  return number;
}

int version_part(const char *version, int index) {
  for (; index; index--) {
    while (is_digit(*version)) version++;
    if (*version++ != '.') return -1;
  }
  return is_digit(*version) ? text_number(version) : -1;
}

bool version_is_older(const char *version, const char *other) {
  for (int index = 0;; index++) {
    const int ours = version_part(version, index), theirs = version_part(other, index);
    if (ours < 0 || theirs < 0) return false;
    if (ours != theirs) return ours < theirs;
  }
}

char *path_join(const char *folder, const char *name) {
  char *path = text_format("%s/%s", folder, name);
  for (char *at = path; *at; at++)
    if (*at == '/') *at = PATH_SEPARATOR;
  return path;
}

const char *path_name(const char *path) {
  const char *name = path;
  for (; *path; path++)
    if (*path == '/' || *path == PATH_SEPARATOR) name = path + 1;
  return name;
}

char *path_folder(const char *path) {
  const char *name = path_name(path);
  return text_copy(path, name == path ? 0 : (size_t)(name - path) - 1);
}
