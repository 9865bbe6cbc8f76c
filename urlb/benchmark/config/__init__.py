"""Protocols, suites, options and run specifications."""
