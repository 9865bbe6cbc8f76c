"""The `urlb` command: parses text, calls the Python API and prints the result."""
