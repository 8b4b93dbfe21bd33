"""Turns a staged folder into archives."""
