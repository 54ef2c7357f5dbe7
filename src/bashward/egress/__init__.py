"""Restricted egress: an HTTP and CONNECT proxy in the host process. See docs/network.md."""

from bashward.egress.gateway import PORT, Egress

__all__ = ["PORT", "Egress"]
