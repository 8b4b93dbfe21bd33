"""Finds the cause of a failed build or load in its log."""
