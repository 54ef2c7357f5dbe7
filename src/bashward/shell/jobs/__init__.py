"""The sandbox's side of the `job` command: how it reaches the host, and the processes that it starts."""
