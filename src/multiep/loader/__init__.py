"""The loader: a small C library under the core's usual name, which chooses a whole core at the first call."""
