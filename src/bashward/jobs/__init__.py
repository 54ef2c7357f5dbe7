"""Background jobs: the host's table of them, and its answers to the `job` command."""
