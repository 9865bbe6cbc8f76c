"""The worker process, and the handler of each request that it serves."""
