"""What `bashward run` and the file from `bashward init` turn on. The library's defaults leave these off."""

RECOMMENDED: dict[str, object] = {
    "policy.allow_undoable": True,
    "limits.on_timeout": "background",
    "network.ask": True,
}
