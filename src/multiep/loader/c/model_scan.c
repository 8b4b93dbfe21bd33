/* Only nodes are visited. Weights are stepped over by their length, so their pages are never read. */
#include "model_scan.h"

#include <stdint.h>

#include "system.h"

/* These are above what the core accepts: protobuf nests 100 messages and FlatBuffers 64 tables, three to a graph. */
enum { DEEPEST_GRAPH = 48, MOST_SHARED_TABLES = 1000000, MOST_FUNCTIONS = 10000 };

typedef struct {
  const uint8_t *data;
  size_t size;
} Bytes;

typedef struct {
  Bytes domain, name, body;
  enum { UNCALLED, CALLED, VISITED } state;
} LocalFunction;

typedef struct {
  List wanted;
  const char *found;
  LocalFunction *functions; /* if there are any, a node that calls one marks it */
  size_t function_count;
  size_t tables_left;
} Scan;

static const Bytes NOTHING = {NULL, 0};

static bool are_equal(Bytes left, Bytes right) {
  size_t same = 0;
  while (left.size == right.size && same < left.size && left.data[same] == right.data[same]) same++;
  return same == left.size && same == right.size;
}

static Bytes text_until(const char *text, char end) {
  Bytes part = {(const uint8_t *)text, 0};
  while (text[part.size] && text[part.size] != end) part.size++;
  return part;
}

static Bytes full_domain(Bytes domain) { return domain.size ? domain : text_until("ai.onnx", 0); }

static void visit_operator(Scan *scan, Bytes domain, Bytes name) {
  domain = full_domain(domain);
  for (size_t i = 0; i < scan->wanted.count && !scan->found; i++) {
    const char *wanted = scan->wanted.items[i];
    Bytes its_domain = text_until(wanted, ':');
    if (wanted[its_domain.size] && are_equal(domain, its_domain) &&
      are_equal(name, text_until(wanted + its_domain.size + 1, 0)))
      scan->found = wanted;
  }
  for (size_t i = 0; i < scan->function_count; i++) {
    LocalFunction *function = &scan->functions[i];
    if (function->state == UNCALLED && are_equal(name, function->name) && are_equal(domain, function->domain))
      function->state = CALLED;
  }
}

/* ONNX's format is protobuf, and these are the numbers of its fields in onnx.proto. */
enum { MODEL_GRAPH = 7, MODEL_FUNCTION = 25, GRAPH_NODE = 1 };
enum { NODE_OP_TYPE = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_GRAPHS = 11 };
enum { FUNCTION_NAME = 1, FUNCTION_NODE = 7, FUNCTION_DOMAIN = 10, FUNCTION_DEFAULT_ATTRIBUTE = 11 };
enum { VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 };

static bool take_varint(Bytes *rest, uint64_t *value) {
  *value = 0;
  for (unsigned shift = 0; shift < 64 && rest->size; shift += 7) {
    uint8_t byte = *rest->data++;
    rest->size--;
    *value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/* Takes the next field that is a string or a message. Like protobuf, it passes over groups with all that is in them,
 * and reads only the low 32 bits of a tag. Returns its number, or 0 at the end and at damage. */
static uint32_t take_field(Bytes *rest, Bytes *content) {
  size_t open_groups = 0;
  for (uint64_t tag; take_varint(rest, &tag);) {
    uint64_t size = 0, ignored;
    switch (tag & 7) {
    case VARINT:
      if (!take_varint(rest, &ignored)) return 0;
      break;
    case FIXED64: size = 8; break;
    case FIXED32: size = 4; break;
    case DELIMITED:
      if (!take_varint(rest, &size)) return 0;
      break;
    case GROUP_START: open_groups++; break;
    case GROUP_END:
      if (!open_groups) return 0;
      open_groups--;
      break;
    default: return 0;
    }
    if (size > rest->size) return 0;
    *content = (Bytes){rest->data, (size_t)size};
    *rest = (Bytes){rest->data + size, rest->size - (size_t)size};
    if ((tag & 7) == DELIMITED && !open_groups) return (uint32_t)tag >> 3;
  }
  return 0;
}

static void visit_graph(Scan *scan, Bytes graph, int depth);

static void visit_attribute(Scan *scan, Bytes attribute, int depth) {
  Bytes content;
  for (uint32_t field; (field = take_field(&attribute, &content));)
    if (field == ATTRIBUTE_GRAPH || field == ATTRIBUTE_GRAPHS) visit_graph(scan, content, depth + 1);
}

static void visit_node(Scan *scan, Bytes node, int depth) {
  Bytes content, domain = NOTHING, name = NOTHING;
  for (uint32_t field; (field = take_field(&node, &content));) {
    if (field == NODE_OP_TYPE) name = content; /* of a field that is written twice, the last counts */
    if (field == NODE_DOMAIN) domain = content;
    if (field == NODE_ATTRIBUTE) visit_attribute(scan, content, depth);
  }
  visit_operator(scan, domain, name);
}

static void visit_graph(Scan *scan, Bytes graph, int depth) {
  Bytes content;
  for (uint32_t field; depth < DEEPEST_GRAPH && !scan->found && (field = take_field(&graph, &content));)
    if (field == GRAPH_NODE) visit_node(scan, content, depth);
}

static void visit_function(Scan *scan, Bytes function) {
  Bytes content;
  for (uint32_t field; !scan->found && (field = take_field(&function, &content));) {
    if (field == FUNCTION_NODE) visit_node(scan, content, 0);
    if (field == FUNCTION_DEFAULT_ATTRIBUTE) visit_attribute(scan, content, 0);
  }
}

/* Visits the model's graph or all its functions, and returns how many there were. */
static size_t visit_model(Scan *scan, Bytes model, uint32_t part) {
  Bytes content;
  size_t count = 0;
  for (uint32_t field; (field = take_field(&model, &content));) {
    if (field != part) continue;
    count++;
    if (part == MODEL_GRAPH) visit_graph(scan, content, 0);
    if (part == MODEL_FUNCTION) visit_function(scan, content);
  }
  return count;
}

static LocalFunction function_of(Bytes body) {
  LocalFunction function = {.body = body, .state = UNCALLED};
  Bytes content;
  for (uint32_t field; (field = take_field(&body, &content));) {
    if (field == FUNCTION_NAME) function.name = content;
    if (field == FUNCTION_DOMAIN) function.domain = content;
  }
  function.domain = full_domain(function.domain);
  return function;
}

/* Looks again, at only the functions that the graph calls, directly or through others. Each is visited once. */
static const char *find_in_called_functions(Bytes model, List wanted, LocalFunction *functions, size_t count) {
  Scan scan = {.wanted = wanted, .functions = functions};
  Bytes content, rest = model;
  for (uint32_t field; scan.function_count < count && (field = take_field(&rest, &content));)
    if (field == MODEL_FUNCTION) functions[scan.function_count++] = function_of(content);
  visit_model(&scan, model, MODEL_GRAPH);
  for (bool is_growing = true; is_growing;) {
    is_growing = false;
    for (size_t i = 0; i < scan.function_count; i++) {
      if (functions[i].state != CALLED) continue;
      functions[i].state = VISITED;
      visit_function(&scan, functions[i].body);
      is_growing = true;
    }
  }
  return scan.found;
}

static const char *find_in_onnx(Bytes model, List wanted, bool every_function) {
  Scan scan = {.wanted = wanted};
  visit_model(&scan, model, MODEL_GRAPH);
  if (scan.found) return scan.found;
  size_t count = visit_model(&scan, model, MODEL_FUNCTION);
  if (!scan.found || every_function || count > MOST_FUNCTIONS) return scan.found;
  LocalFunction *functions = system_allocate(count * sizeof *functions);
  const char *found = find_in_called_functions(model, wanted, functions, count);
  system_release(functions);
  return found;
}

/* An .ort file is a FlatBuffer, and these are the places of its fields in ort.fbs. It has no local functions.
 * Everything in it is known by its position, and 0 stands for what is absent or outside the file. */
enum { ORT_SESSION_MODEL = 1, ORT_MODEL_GRAPH = 7, ORT_GRAPH_NODES = 2 };
enum { ORT_NODE_DOMAIN = 2, ORT_NODE_OP_TYPE = 5, ORT_NODE_ATTRIBUTES = 10 };
enum { ORT_ATTRIBUTE_GRAPH = 7, ORT_ATTRIBUTE_GRAPHS = 12 };

static uint32_t number_at(Bytes file, uint64_t position, unsigned width) {
  uint32_t value = 0;
  if (position < file.size && width <= file.size - position)
    while (width--) value = value << 8 | file.data[position + width];
  return value;
}

static uint64_t follow(Bytes file, uint64_t position) {
  uint32_t offset = number_at(file, position, 4);
  return offset && position + offset < file.size ? position + offset : 0;
}

static uint64_t field_of(Bytes file, uint64_t table, unsigned place) {
  uint64_t vtable = table - (uint64_t)(int64_t)(int32_t)number_at(file, table, 4);
  unsigned entry = 4 + 2 * place;
  if (!table || entry >= number_at(file, vtable, 2)) return 0;
  uint32_t offset = number_at(file, vtable + entry, 2);
  return offset ? follow(file, table + offset) : 0;
}

/* Returns how many items a vector or a string has, or 0 if they do not fit in the file. */
static uint32_t length_of(Bytes file, uint64_t vector, unsigned item_size) {
  uint32_t length = vector ? number_at(file, vector, 4) : 0;
  return vector + 4 + (uint64_t)length * item_size <= file.size ? length : 0;
}

static uint64_t item_of(Bytes file, uint64_t vector, uint32_t index) {
  return follow(file, vector + 4 + 4 * (uint64_t)index);
}

static Bytes string_of(Bytes file, uint64_t table, unsigned place) {
  uint64_t string = field_of(file, table, place);
  uint32_t length = length_of(file, string, 1);
  return length ? (Bytes){file.data + string + 4, length} : NOTHING;
}

/* Tables may share their children, so that a small file could otherwise take any time to walk. */
static bool may_visit_table(Scan *scan) {
  if (scan->found || !scan->tables_left) return false;
  scan->tables_left--;
  return true;
}

static void visit_ort_graph(Scan *scan, Bytes file, uint64_t graph, int depth);

static void visit_ort_node(Scan *scan, Bytes file, uint64_t node, int depth) {
  visit_operator(scan, string_of(file, node, ORT_NODE_DOMAIN), string_of(file, node, ORT_NODE_OP_TYPE));
  uint64_t attributes = field_of(file, node, ORT_NODE_ATTRIBUTES);
  for (uint32_t i = 0; i < length_of(file, attributes, 4) && may_visit_table(scan); i++) {
    uint64_t attribute = item_of(file, attributes, i), graphs = field_of(file, attribute, ORT_ATTRIBUTE_GRAPHS);
    visit_ort_graph(scan, file, field_of(file, attribute, ORT_ATTRIBUTE_GRAPH), depth + 1);
    for (uint32_t j = 0; j < length_of(file, graphs, 4) && may_visit_table(scan); j++)
      visit_ort_graph(scan, file, item_of(file, graphs, j), depth + 1);
  }
}

static void visit_ort_graph(Scan *scan, Bytes file, uint64_t graph, int depth) {
  uint64_t nodes = depth < DEEPEST_GRAPH ? field_of(file, graph, ORT_GRAPH_NODES) : 0;
  for (uint32_t i = 0; i < length_of(file, nodes, 4) && may_visit_table(scan); i++)
    visit_ort_node(scan, file, item_of(file, nodes, i), depth);
}

static const char *find_in_ort(Bytes file, List wanted) {
  if (file.size < 8 || !are_equal((Bytes){file.data + 4, 4}, text_until("ORTM", 0))) return NULL;
  Scan scan = {.wanted = wanted, .tables_left = file.size / 4 + MOST_SHARED_TABLES};
  uint64_t model = field_of(file, follow(file, 0), ORT_SESSION_MODEL);
  visit_ort_graph(&scan, file, field_of(file, model, ORT_MODEL_GRAPH), 0);
  return scan.found;
}

const char *find_operator(const void *model, size_t size, List wanted, bool every_function) {
  Bytes bytes = {model, model ? size : 0};
  /* The core picks the format by the file's name or by a setting, so both are tried. */
  const char *found = find_in_ort(bytes, wanted);
  return found ? found : find_in_onnx(bytes, wanted, every_function);
}
