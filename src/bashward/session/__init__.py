"""What lives as long as a tool, and the path that each of its calls takes."""
