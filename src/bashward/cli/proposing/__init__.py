"""`bashward init`: from a look at a project to a config file."""
