"""Which host paths a sandbox shares, hides or makes read-only, and how much they have grown."""
