"""Commands never write the user's git folder; the user's own git does. Start at `guard.py`."""
