"""Keeping the user's git repositories safe from commands."""
