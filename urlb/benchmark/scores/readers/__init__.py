"""One reader for each source of scores."""
