"""What changed in the workspace, and how to take it back.

A `Recorder` compares a `Tree` with its `Index`, and appends each difference to a `History` whose contents lie
in a `Store`. All of it blocks. Only `values` is loaded by a tool that has checkpoints off.
"""
