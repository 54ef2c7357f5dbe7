"""This machine's plumbing: threads, child processes, private folders and /proc."""
