"""Plugin EPs: providers that are libraries of their own, behind a stable C interface."""
