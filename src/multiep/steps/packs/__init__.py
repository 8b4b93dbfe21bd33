"""Delivers a target as a base package and a GPU pack, with their index and the selector."""
