"""Lays out `outputs/<target>/`."""
