/* Finds the loader's own cores and the packs, and ranks the packs for this machine. */
#include <stdint.h>

#include "cores.h"
#include "system.h"

#define PACK_RULES "pack-rules.txt"

enum { LARGEST_RULES = 256 * 1024, PACK_LEVELS = 2 };

/* The loader may be reached through a link from a folder that has none of the other files. */
static const char *loader_folder(const Rules *rules) {
  const List paths = system_own_paths();
  FOR_EACH(const char, path, paths) {
    FOR_EACH(const CoreRules, core, rules->cores) {
      if (system_has_file(path_join(path_folder(path), core->file))) return path_folder(path);
    }
  }
  return paths.count ? path_folder(paths.items[paths.count - 1]) : "";
}

static const char *why_foreign(const Rules *pack, const Rules *own, bool is_shared) {
  if (!pack || !pack->cores.count) return "its " PACK_RULES " is damaged";
  if (!text_equal(pack->ort, own->ort)) return text_format("it is for ONNX Runtime %s, and this is %s", pack->ort, own->ort);
  if (!text_equal(pack->platform, own->platform)) return text_format("it is for %s", pack->platform);
  if (!text_equal(pack->pack_family, own->pack_family)) return "it belongs to another build";
  if (!is_shared || !*pack->pack_limit) return NULL;
  return text_format("it was made for one program, without %s, and every program searches that folder. Put it beside its "
                     "program, or make the base and the pack with --package-id", pack->pack_limit);
}

static void add_pack(Installation *found, const char *folder, bool is_shared, List added_folders) {
  const char *file = path_join(folder, PACK_RULES);
  if (!system_has_file(file)) return;
  const char *text = system_read_file(file, LARGEST_RULES, NULL);
  const Rules *pack = text ? rules_parse(text) : NULL;
  const char *why = why_foreign(pack, found->rules, is_shared);
  if (why) {
    list_add(&found->foreign_packs, text_format("The pack in %s is not used: %s.", folder, why));
    return;
  }
  FOR_EACH(const CoreRules, rules, pack->cores) {
    Core *core = core_new(rules, folder, found->folder, added_folders);
    core->pack = *pack->pack_name ? pack->pack_name : path_name(folder);
    list_add(&found->cores, core);
  }
}

static bool is_earlier_name(const void *name, const void *other) {
  const unsigned char *ours = name, *theirs = other;
  while (*ours && *ours == *theirs) ours++, theirs++;
  return *ours < *theirs;
}

static void add_packs_below(Installation *found, const char *folder, int levels, bool is_shared, List added_folders) {
  List names = system_list_folder(folder);
  list_sort(&names, is_earlier_name);
  FOR_EACH(const char, name, names) {
    const char *inner = path_join(folder, name);
    if (system_has_file(path_join(inner, PACK_RULES))) add_pack(found, inner, is_shared, added_folders);
    else if (levels > 1) add_packs_below(found, inner, levels - 1, is_shared, added_folders);
  }
}

/* Higher is better, and each part outweighs those after it. A GPU's bit outweighs those of all older GPUs. */
enum { FIRST_CHOICE_GPUS, SERVED_GPUS, RANK_FOR_NEWEST, SCORE_PARTS };

static void score(const Core *core, uint64_t parts[SCORE_PARTS]) {
  const ProviderRules *first = core->rules->providers.count ? core->rules->providers.items[0] : NULL;
  if (!first || !first->serves.count) return;
  const Machine *machine = this_machine();
  for (int id = 0, newest = 0; id < machine->gpu_count; id++) {
    const int sm = machine->gpus[id];
    const GpuRange *range = machine_range(machine, first->serves, sm);
    if (!range) continue;
    int older = 0;
    for (int other = 0; other < machine->gpu_count; other++) older += machine->gpus[other] < sm;
    parts[SERVED_GPUS] |= (uint64_t)1 << older;
    parts[FIRST_CHOICE_GPUS] |= (uint64_t)range->first_choice << older;
    if (sm > newest) {
      newest = sm;
      parts[RANK_FOR_NEWEST] = ~(uint64_t)range->rank;
    }
  }
}

static bool serves_better(const void *core, const void *other) {
  uint64_t ours[SCORE_PARTS] = {0}, theirs[SCORE_PARTS] = {0};
  score(core, ours);
  score(other, theirs);
  for (int part = 0; part < SCORE_PARTS; part++)
    if (ours[part] != theirs[part]) return ours[part] > theirs[part];
  return false;
}

void rank_packs(List *cores) {
  List packs = {.items = cores->items};
  while (packs.count < cores->count && ((const Core *)cores->items[packs.count])->pack) packs.count++;
  list_sort(&packs, serves_better);
}

Installation installation_find(List added_folders) {
  Installation found = {.rules = own_rules(), .folder = loader_folder(own_rules())};
  if (*found.rules->pack_family) {
    const char *user_folder = system_user_folder();
    add_pack(&found, found.folder, false, added_folders);
    add_packs_below(&found, path_join(found.folder, "packs"), PACK_LEVELS, false, added_folders);
    if (user_folder) add_packs_below(&found, path_join(user_folder, "multiep/packs"), PACK_LEVELS, true, added_folders);
  }
  FOR_EACH(const CoreRules, rules, found.rules->cores)
    list_add(&found.cores, core_new(rules, found.folder, found.folder, added_folders));
  return found;
}
