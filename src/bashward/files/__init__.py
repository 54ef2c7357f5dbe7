"""The files of a workspace, on the host or in a sandbox: reading, copying, watching and hiding them."""
