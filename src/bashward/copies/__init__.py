"""Copies of a workspace: forking, applying a copy's changes, and downloading.

The copier itself is in `files/`. `guards/upload.py` lies below the back ends, since a pod starts with it.
"""
