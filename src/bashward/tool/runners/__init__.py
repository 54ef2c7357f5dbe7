"""Doing a session's work for a caller that blocks, or for one that awaits."""
