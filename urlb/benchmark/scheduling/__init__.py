"""From a request to finished runs: planning, worker processes and progress."""
