"""The `influence` command. Slow imports are deferred until a command runs."""
