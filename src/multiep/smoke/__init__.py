"""Loads a library for real, in a child process, and runs a model."""
