/* The tables that callers get while there is no core: one that fails, and one that puts off the choice. */
#include "api.h"

/* ---- No core loads. Bindings expect a table all the same, and turn its statuses into their own errors. ---- */

struct OrtStatus {
  int code;
  char *message;
};

static OrtStatus *create_status(int code, const char *message) {
  OrtStatus *status = system_allocate(sizeof *status);
  *status = (OrtStatus){.code = code, .message = text_format("%s", message ? message : "")};
  return status;
}

static int error_code(const OrtStatus *status) { return status->code; }

static const char *error_message(const OrtStatus *status) { return status->message; }

static void release_status(OrtStatus *status) {
  if (status) system_release(status->message);
  system_release(status);
}

static const char *why_no_core(void) { return api_get()->choice->failure; }

static OrtStatus *fail(void) { return create_status(ORT_FAIL, why_no_core()); }

static const void *no_table(void) { return NULL; }

#define TWICE(...) __VA_ARGS__, __VA_ARGS__
#define TIMES_16(...) TWICE(TWICE(TWICE(TWICE(__VA_ARGS__))))

static const Function *failing_inner_table(void) {
  static const Function table[] = {TIMES_16(TIMES_16((Function)fail))};
  return table;
}

void fill_failing_table(Function *table) {
  for (size_t slot = 0; slot < TABLE_SLOTS; slot++) table[slot] = (Function)fail;
  table[SLOT_CreateStatus] = (Function)create_status;
  table[SLOT_GetErrorCode] = (Function)error_code;
  table[SLOT_GetErrorMessage] = (Function)error_message;
  table[SLOT_ReleaseStatus] = (Function)release_status;
  table[SLOT_GetBuildInfoString] = (Function)why_no_core;
  table[SLOT_GetTrainingApi] = (Function)no_table;
  table[SLOT_GetModelEditorApi] = table[SLOT_GetCompileApi] = (Function)failing_inner_table;
  table[SLOT_GetEpApi] = table[SLOT_GetInteropApi] = (Function)failing_inner_table;
}

/* ---- The caller holds the loader lock. ----
 *
 * Up to 1.23, ONNX Runtime's C++ header asks for the table in a static initialiser, where the driver cannot be started.
 * Each slot of this table chooses the core when it is called, and then jumps to the real slot. The jump leaves the
 * arguments on the stack where they are, so only those in registers are named. No slot takes a floating-point number. */

#if defined(__aarch64__)
#define REGISTERS(type) type a, type b, type c, type d, type e, type f, type g, type h
#elif defined(_WIN32)
#define REGISTERS(type) type a, type b, type c, type d
#else
#define REGISTERS(type) type a, type b, type c, type d, type e, type f
#endif

#if __has_attribute(musttail)
#define JUMP __attribute__((musttail)) return
#else
#define JUMP return
#endif

typedef void *(*AnySlot)(REGISTERS(void *));

__attribute__((noinline)) static AnySlot real_slot(size_t slot) { return (AnySlot)api_get()->table[slot]; }

#define DEFINE_DEFERRED(slot) \
  static void *deferred_##slot(REGISTERS(void *)) { JUMP real_slot(slot)(REGISTERS()); }
#define NAME_DEFERRED(slot) (Function)deferred_##slot,

#define EACH_OF_16(DO, start) \
  DO(start##0) DO(start##1) DO(start##2) DO(start##3) DO(start##4) DO(start##5) DO(start##6) DO(start##7) \
  DO(start##8) DO(start##9) DO(start##A) DO(start##B) DO(start##C) DO(start##D) DO(start##E) DO(start##F)
#define EACH_OF_64(DO, start, a, b, c, d) \
  EACH_OF_16(DO, start##a) EACH_OF_16(DO, start##b) EACH_OF_16(DO, start##c) EACH_OF_16(DO, start##d)
#define EACH_OF_256(DO, start) \
  EACH_OF_64(DO, start, 0, 1, 2, 3) EACH_OF_64(DO, start, 4, 5, 6, 7) \
  EACH_OF_64(DO, start, 8, 9, A, B) EACH_OF_64(DO, start, C, D, E, F)
#define EACH_SLOT(DO) EACH_OF_256(DO, 0x0) EACH_OF_256(DO, 0x1) EACH_OF_256(DO, 0x2)

EACH_SLOT(DEFINE_DEFERRED)

static Function deferred[] = {EACH_SLOT(NAME_DEFERRED)};
_Static_assert(COUNT(deferred) == TABLE_SLOTS, "every slot has its function");

const Function *deferred_table(void) { return deferred; }

/* Other threads may be calling through it. They get the old pointer or the new, and both lead to the same function. */
void settle_deferred_table(const Function *table) {
  for (size_t slot = 0; slot < TABLE_SLOTS; slot++) __atomic_store_n(&deferred[slot], table[slot], __ATOMIC_RELEASE);
}
