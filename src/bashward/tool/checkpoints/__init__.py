"""Checkpoints as a session uses them: around each call, and for the tool's own methods."""
