"""The audit. Readers give facts, the loader model resolves them, and rules judge."""
