"""The cache's size, and pruning it."""
