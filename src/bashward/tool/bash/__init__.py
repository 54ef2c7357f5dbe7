"""The bash tool's own steps on the path of a call."""
