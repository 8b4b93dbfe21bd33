/* Maps a model's file, by a path as ONNX Runtime takes it: in UTF-16 on Windows, and perhaps relative. */
#ifndef MULTIEP_MODEL_FILE_H
#define MULTIEP_MODEL_FILE_H

#include "text.h"

#ifdef _WIN32
typedef unsigned short PathLetter;
#else
typedef char PathLetter;
#endif

typedef struct ModelBytes {
  const void *data;
  size_t size;
} ModelBytes;

/* Returns false for what the core could read and this cannot, such as a pipe. A file that is missing, empty or
 * forbidden gives no bytes, so that the core reports it. */
bool model_map(const PathLetter *path, ModelBytes *bytes);
void model_unmap(ModelBytes bytes);

#endif
