#include "rules.h"

#include "system.h"

/* One line, and the core and provider that it belongs to. Either may be NULL. */
typedef struct Line {
  const char *key;
  List fields;
  CoreRules *core;
  ProviderRules *provider;
} Line;

static bool is(const Line *line, const char *key) { return text_equal(line->key, key); }

static const char *field(const Line *line, size_t number) {
  return number < line->fields.count ? line->fields.items[number] : "";
}

static const char **text_of_rules(Rules *rules, const Line *line) {
  if (is(line, "ort")) return &rules->ort;
  if (is(line, "platform")) return &rules->platform;
  if (is(line, "telemetry")) return &rules->telemetry_switch;
  if (is(line, "probe")) return &rules->gpu_probe;
  if (is(line, "family")) return &rules->pack_family;
  if (is(line, "limit")) return &rules->pack_limit;
  return is(line, "pack") ? &rules->pack_name : NULL;
}

static List *list_of_provider(ProviderRules *provider, const Line *line) {
  if (is(line, "beside")) return &provider->beside_core;
  if (is(line, "ships")) return &provider->shipped;
  if (is(line, "needs")) return &provider->needs;
  if (is(line, "part")) return &provider->parts;
  if (is(line, "optional")) return &provider->optional;
  return is(line, "refuse") ? &provider->refused_operators : NULL;
}

static bool read_branch(Rules *rules, const Line *line) {
  DriverBranch *branch = system_allocate(sizeof *branch);
  *branch = (DriverBranch){.toolkit = text_number(field(line, 1)), .driver = field(line, 2)};
  list_add(&rules->driver_branches, branch);
  return *branch->driver;
}

static bool read_core(Rules *rules, Line *line) {
  line->provider = NULL;
  line->core = system_allocate(sizeof *line->core);
  *line->core = (CoreRules){.name = field(line, 1), .file = field(line, 2)};
  list_add(&rules->cores, line->core);
  return *field(line, 2);
}

static bool read_provider(Line *line) {
  line->provider = system_allocate(sizeof *line->provider);
  *line->provider = (ProviderRules){
      .name = field(line, 1), .title = field(line, 2), .listed_as = field(line, 3), .advice = "", .refusal_advice = ""};
  list_add(&line->core->providers, line->provider);
  return *field(line, 3);
}

static bool read_gpus(ProviderRules *provider, const Line *line) {
  GpuRange *range = system_allocate(sizeof *range);
  *range = (GpuRange){
      .lowest = text_number(field(line, 1)),
      .highest = text_number(field(line, 2)),
      .driver = field(line, 3),
      .first_choice = text_equal(field(line, 5), "1"),
      .rank = text_number(field(line, 7)),
  };
  list_add(&provider->serves, range);
  return *field(line, 7);
}

/* Returns false for a line that is cut short or out of place. */
static bool read_line(Rules *rules, Line *line) {
  ProviderRules nobody = {0}, *provider = line->provider ? line->provider : &nobody;
  const char **text = text_of_rules(rules, line);
  List *list = list_of_provider(provider, line);
  if (is(line, "branch")) return read_branch(rules, line);
  if (is(line, "core")) return read_core(rules, line);
  if (is(line, "provider")) return line->core && read_provider(line);
  if (is(line, "gpus")) return line->provider && read_gpus(provider, line);
  if (is(line, "search")) {
    if (line->core) list_add(&line->core->search_paths, field(line, 1));
    return line->core != NULL;
  }
  if (text) {
    *text = field(line, 1);
    return true;
  }
  if (list) list_add(list, field(line, 1));
  else if (is(line, "advice")) provider->advice = field(line, 1);
  else if (is(line, "refusal")) provider->refusal_advice = field(line, 1);
  else return true; /* a later release wrote it */
  return line->provider && *field(line, 1);
}

Rules *rules_parse(const char *text) {
  const char *const byte_order_mark = "\xEF\xBB\xBF"; /* an editor may add one, and git may add carriage returns */
  if (text_starts_with(text, byte_order_mark)) text += text_length(byte_order_mark);
  if (!*text || text[text_length(text) - 1] != '\n') return NULL;
  const List lines = text_split(text, "\r\n");
  Line line = {.fields = text_split(lines.items[0], "\t")};
  /* In two pieces, since `inspect` finds the built-in rules by their whole first line. */
  if (!text_equal(field(&line, 0), "multiep-loader-rules") || !text_equal(field(&line, 1), "1")) return NULL;
  Rules *rules = system_allocate(sizeof *rules);
  *rules = (Rules){.ort = "", .platform = "", .telemetry_switch = "", .gpu_probe = "", .pack_family = "", .pack_name = "", .pack_limit = ""};
  FOR_EACH(const char, written, lines) {
    line.fields = text_split(written, "\t");
    line.key = field(&line, 0);
    if (!read_line(rules, &line)) return NULL;
  }
  return rules;
}
