"""What changed in the workspace, and how to take it back."""
