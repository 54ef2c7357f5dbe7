"""For Harbor: `harbor run --agent bashward.integrations.harbor:BashwardAgent`. See docs/evaluations.md."""

from bashward.integrations._extras import needs_extra

with needs_extra("harbor"):
    from bashward.integrations.harbor._agent import BashwardAgent

__all__ = ["BashwardAgent"]
