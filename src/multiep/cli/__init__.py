"""The `multiep` command, and the nox sessions and invoke tasks that hand over to it."""
