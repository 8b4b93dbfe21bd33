"""Checks the host, then runs upstream's `build.py`."""
