"""One module for each command that needs a worker or reads run state."""
