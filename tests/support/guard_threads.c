/* guard_threads REFUSED SERVED: threads compile two models at once, through the guard and a core that only counts. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "api.h"

enum { RELEASE = 0, CREATE = 1, SET_PATH = 2, COMPILE = 8, SET_MODEL = 14, THREADS = 4, ROUNDS = 500 };

static Api api;
static Function core[TABLE_SLOTS], compiler[TABLE_SLOTS];
static atomic_int compiled, refused;
static char **models;

#pragma GCC diagnostic ignored "-Wunused-parameter"

const Api *api_get(void) { return &api; }
void api_release(int slot, void *object) {}
Provider *core_provider(const Core *of, const char *name) { return NULL; }

OrtStatus *api_error(const char *message) {
  refused++;
  return (OrtStatus *)&refused;
}

static const Function *compile_api(void) { return compiler; }
static OrtStatus *set(void *compilation, const void *model) { return NULL; }

static OrtStatus *has_entry(const void *options, const char *key, int *has) {
  *has = true;
  return NULL;
}

static OrtStatus *create(const void *env, const void *options, void **made) {
  *made = malloc(1);
  return NULL;
}

static OrtStatus *compile(void *env, const void *compilation) {
  compiled++;
  return NULL;
}

static void *work(void *options) {
  const Function *table = ((const Function *(*)(void))api.table[SLOT_GetCompileApi])();
  typedef OrtStatus *(*Call)(void *, const void *);
  for (int round = 0; round < ROUNDS; round++) {
    void *compilation;
    ((OrtStatus * (*)(const void *, const void *, void **)) table[CREATE])(NULL, options, &compilation);
    ((Call)table[SET_PATH])(compilation, models[0]);
    ((Call)table[COMPILE])(NULL, compilation);
    ((Call)table[round % 2 ? SET_PATH : SET_MODEL])(compilation, models[1]); /* either replaces the refused model */
    ((Call)table[COMPILE])(NULL, compilation);
    ((void (*)(void *))table[RELEASE])(compilation);
  }
  return NULL;
}

int main(int count, char **words) {
  static void *operators[] = {"com.microsoft:BeamSearch"};
  static ProviderRules provider = {.title = "CUDA", .refusal_advice = "", .refused_operators = {operators, 1}};
  static void *providers[] = {&provider};
  static CoreRules rules = {.providers = {providers, 1}};
  static Core chosen = {.rules = &rules};
  static Choice choice = {.core = &chosen};
  if (count != 3) return 2;
  models = words + 1;
  core[SLOT_GetCompileApi] = core[SLOT_GetModelEditorApi] = (Function)compile_api;
  compiler[RELEASE] = (Function)free;
  compiler[CREATE] = (Function)create;
  compiler[SET_PATH] = compiler[SET_MODEL] = (Function)set;
  compiler[COMPILE] = (Function)compile;
  api = (Api){.choice = &choice, .core = core, .version = 26};
  api.table[SLOT_HasSessionConfigEntry] = (Function)has_entry;
  guard_sessions(&api);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, i ? &api : NULL); /* one has no provider */
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  printf("%d compiled, %d refused\n", compiled, refused);
  return 0;
}
