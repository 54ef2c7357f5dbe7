"""`[policy]`: which commands run, which need a yes, and which never run."""

from typing import Literal

from bashward.config.values import Section, Text


class PolicyConfig(Section):
    """Deny beats ask beats allow, and all come before the preset. docs/policy.md gives the form of a rule."""

    preset: Literal["read-only", "dev", "sandbox-only", "empty"] = "dev"
    allow: tuple[Text, ...] = ()
    ask: tuple[Text, ...] = ()
    deny: tuple[Text, ...] = ()
    write: tuple[Text, ...] = ()
    allow_undoable: bool = False
