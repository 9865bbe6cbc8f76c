"""The built-in agents, one a file."""
