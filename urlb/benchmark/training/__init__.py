"""What runs inside a worker: the only part of the benchmark that loads JAX or MuJoCo."""
