/* Finds operators in a model's bytes, in ONNX's format or in ONNX Runtime's own, without loading the model. */
#ifndef MULTIEP_MODEL_SCAN_H
#define MULTIEP_MODEL_SCAN_H

#include "text.h"

/* Returns one of `wanted` that the model reaches, from its graph through subgraphs and local functions, or NULL. Those
 * are written DOMAIN:NAME, with ai.onnx for the default domain. With `every_function`, functions that nothing calls count
 * too. Any bytes may be given: what cannot be parsed is passed over, since the core rejects it with its own error. */
const char *find_operator(const void *model, size_t size, List wanted, bool every_function);

#endif
