"""What holds a command back, built once for every back end: mounts, git, limits and the network."""
