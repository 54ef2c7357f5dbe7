"""Claude's text editor tool, which works in the bash tool's sandbox and under its policy."""
