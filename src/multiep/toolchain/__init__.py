"""Compilers: finding them, choosing one, and installing what is missing."""
