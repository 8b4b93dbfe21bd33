/* Poses each line of the input to the stand-in driver, and prints the core that the loader takes. It chooses once in a
 * process, so each line gets a new one. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

const char *MultiepChooseCore(void);

int main(void) {
  char line[200];
  while (fgets(line, sizeof line, stdin)) {
    FILE *file = fopen("machine.txt", "w");
    fputs(line, file);
    fclose(file);
    if (!fork()) _exit(dprintf(1, "%s\n", MultiepChooseCore()) < 0);
    wait(NULL);
  }
  return 0;
}
