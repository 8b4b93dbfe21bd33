"""Resolves a request into a plan, and runs it. Every command that packages goes through here."""
