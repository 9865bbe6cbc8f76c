import jax
import jax.numpy as jnp
import pandas as pd
import pytest

from urlb.agents.networks.matmul import cpu_matmul
from urlb.benchmark.worker.operation_count import count_operations


def test_products_are_counted_through_scans_and_branches():
    def compute(x):  # 2 * 3 * 4 * 4 operations in each product
        step = lambda x, _: (x @ jnp.ones((4, 4)), None)  # noqa: E731
        x = jax.lax.scan(step, x, length=5)[0]
        return jax.lax.cond(x.sum() > 0, lambda: step(x, None)[0], lambda: x)

    assert (
        count_operations(jax.make_jaxpr(compute)(jnp.ones((3, 4))).jaxpr).matmul_flops == 96 * 5.5
    )


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_the_cpu_matmul_has_the_derivatives_of_matmul(shape, derivative):
    x, kernel = (jax.random.normal(jax.random.key(0), s) for s in (shape, (4, 5)))
    custom, plain = (
        jax.jit(derivative(lambda x, k, f=f: jnp.sin(f(x, k)).sum(), (0, 1)))(x, kernel)
        for f in (cpu_matmul, jnp.matmul)
    )
    assert all(jnp.allclose(*pair, atol=1e-5) for pair in zip(custom, plain, strict=True))


def test_perf_times_each_part_of_a_whole_run(run_cli):
    line = "perf --agent ddpg --protocol smoke --tasks walker --batch-runs 2 --seconds 0.2"
    assert "Protocol smoke on cpu" in run_cli(line).out
    [row] = pd.read_csv("results/perf.csv").to_dict("records")
    parts = "physics", "physics_floor", "acting", "update", "update_alone", "evaluation"
    assert all(row[f"{part}_us"] > 0 for part in parts) and row["rendering_us"] == 0
    assert 0 <= row["other_us"] < sum(row[f"{part}_us"] for part in ("physics", "acting", "update"))
    assert row["batch_runs"] == 2 and row["run_frames"] > 1100
    assert row["run_seconds"] > row["compile_seconds"] > 0
    # By hand: the actor has 1,984 weights and the critic 3,072. An update makes 4 and 6 passes
    # through them, less the gradients of inputs that need none.
    weights = 4 * 1984 + 6 * 3072 - 24 * 32 - 30 * 32 - 24 * 32
    flops = row["update_floor_us"] * row["matrix_gflops"] * 1e3
    assert flops == pytest.approx(2 * 32 * weights / 2, rel=0.01)
