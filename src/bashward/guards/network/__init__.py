"""Restricted egress: an HTTP and CONNECT proxy in the host process. See docs/network.md."""

from bashward.guards.network.gateway import KEYS, PORT, Egress

__all__ = ["KEYS", "PORT", "Egress"]
