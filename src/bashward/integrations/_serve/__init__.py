"""The server behind `bashward serve`. docs/serve.md describes its protocol."""

from bashward.integrations._serve.server import serve

__all__ = ["serve"]
