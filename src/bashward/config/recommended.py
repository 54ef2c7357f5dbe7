"""What `bashward run` and the file from `bashward init` turn on. The library's defaults leave these off."""

RECOMMENDED: dict[str, object] = {
    "checkpoints.enabled": True,
    "limits.on_timeout": "background",
    "network.ask": True,
}
