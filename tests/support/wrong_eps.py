"""Plugin EPs that compute Mul and then spoil one thing in the product."""

from plugin_helpers import variant

# C statements on the product's value `v`, with its `row` among `rows` (the second axis from the end) and its `place`
# among `count`. `top` is the largest size in the product, and `mean` the mean size in the value's row.
FAULTS = {
    "scores": "if (row >= 4) v = 0;",
    "channel": "if (row == rows / 2) v = 0;",
    "small": "if (fabsf(v) < top / 100) v = 0;",
    "sign": "if (row == rows / 2) v = -v;",
    "offset": "v += mean / 20;",
    "gain": "v *= 1.04f;",
    "last": "if (row >= rows - 2) v = 0;",
    "nan": "if (place == count - 1) v = NAN;",
    "one": "if (rows == 3) v = -v;",  # one output of several
}
_SPOIL = """
static void spoil(float *values, const int64_t *shape) {
  int64_t columns = shape[MAX_RANK - 1], rows = shape[MAX_RANK - 2], count = 1;
  for (int axis = 0; axis < MAX_RANK; axis++) count *= shape[axis];
  float top = 0, mean = 0;
  for (int64_t place = 0; place < count; place++) top = fmaxf(top, fabsf(values[place]));
  for (int64_t place = 0; place < count; place++) {
    int64_t row = place / columns %% rows;
    if (place %% columns == 0) {
      mean = 0;
      for (int64_t column = 0; column < columns; column++) mean += fabsf(values[place + column]) / columns;
    }
    float v = values[place];
    %s
    values[place] = v;
  }
}

/* Several threads"""


def spoiling(name, statement=None, marked=False):
    """Compile the plugin with one of FAULTS, or with another statement. With `marked`, it spoils only x * -1."""
    # Never in the smoke test's own model, which has two rows.
    when = "!b.rank && *b.data == -1" if marked else "shape[MAX_RANK - 2] != 2"
    return variant(
        name,
        ("mul.c", '#include "plugin.h"', '#include "plugin.h"\n#include <math.h>'),
        ("mul.c", "/* Several threads", _SPOIL % (statement or FAULTS[name])),
        ("mul.c", "b.data, out);\n  return", f"b.data, out);\n  if ({when}) spoil(out, shape);\n  return"),
        flags=["-lm"],
    )
