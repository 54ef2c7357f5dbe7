"""What changed in the workspace, and how to take it back.

A `Store` holds one workspace's `Index`, its history of steps, and the contents that both name. Each tool's
`Recorder` compares the files with that index, and appends the difference as a step. All of that blocks;
`SessionCheckpoints` drives it from the event loop, and `outside` from a process without a tool.
"""
