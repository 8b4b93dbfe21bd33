"""Loads a library for real, in a child process, and runs models on it."""
