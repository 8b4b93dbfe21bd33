/* The rules of the choice. multiep/core/loader_rules.py writes them, and says what each field means.
 *
 * No text in them is NULL: one that the rules leave out is empty. */
#ifndef MULTIEP_RULES_H
#define MULTIEP_RULES_H

#include "text.h"

typedef struct GpuRange {
  int lowest, highest; /* a highest of 0 stands for every later GPU */
  const char *driver;
  bool first_choice;
  int rank;
} GpuRange;

typedef struct DriverBranch {
  int toolkit;
  const char *driver;
} DriverBranch;

typedef struct ProviderRules {
  const char *name, *title, *listed_as, *advice, *refusal_advice;
  List beside_core, shipped, needs, parts, optional, refused_operators; /* of text */
  List serves;                                                          /* of GpuRange */
} ProviderRules;

typedef struct CoreRules {
  const char *name, *file;
  List search_paths; /* of text */
  List providers;    /* of ProviderRules */
} CoreRules;

typedef struct Rules {
  const char *ort, *platform, *telemetry_switch, *gpu_probe, *pack_family, *pack_name, *pack_limit;
  List driver_branches; /* of DriverBranch */
  List cores;           /* of CoreRules */
} Rules;

/* The text of this loader's own rules, in a file that is written for each bundle. */
extern const char built_in_rules[];

/* Returns NULL for a text that is not whole rules. */
Rules *rules_parse(const char *text);

#endif
