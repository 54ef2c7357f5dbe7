"""Which host paths a sandbox shares, hides or makes read-only."""
