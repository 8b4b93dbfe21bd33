"""Reads the pins, which fix the version and the hash of every download, and fetches their files into the cache."""
