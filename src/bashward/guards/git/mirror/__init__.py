"""Private copies of the folders from which the host's git takes programs, kept in step with the host's.

Commands work in the copy, which is mounted over the original. The host carries back what is harmless.
"""
