/* scan_models FILE: prints what the loader's scan finds in each model of the file. Each follows its size, in 4 bytes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "model_scan.h"

void *system_allocate(size_t size) { return calloc(1, size); }
void system_release(void *memory) { free(memory); }

int main(int count, char **words) {
  FILE *file = fopen(words[1], "rb");
  const List wanted = {(void **)words + 2, (size_t)count - 2};
  for (uint32_t size; fread(&size, sizeof size, 1, file);) {
    char *model = malloc(size); /* so that the sanitizer sees a read past its end */
    if (fread(model, 1, size, file) != size) return 1;
    const char *found = find_operator(model, size, wanted, false);
    puts(found ? found : "-");
    free(model);
  }
  return fclose(file);
}
