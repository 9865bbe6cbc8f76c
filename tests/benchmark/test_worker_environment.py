import pytest

from urlb.benchmark.worker_environment import build_worker_environment


@pytest.fixture
def gpu_machine(tmp_path, monkeypatch):
    """A CUDA plugin and an nvidia-smi that lists one GPU. Returns the latter's path."""
    (tmp_path / "jax_plugins").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    executable = tmp_path / "nvidia-smi"
    executable.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H200'\n")
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "PJRT_NPROC", "XLA_FLAGS":
        monkeypatch.delenv(name, raising=False)
    return executable


def test_a_gpu_worker_has_no_thread_limit_and_no_triton_gemm(gpu_machine):
    environment = build_worker_environment()
    assert "PJRT_NPROC" not in environment
    assert environment["XLA_FLAGS"] == "--xla_gpu_enable_triton_gemm=false"


def test_the_users_xla_flags_take_precedence(gpu_machine, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=true")
    assert build_worker_environment(deterministic=True)["XLA_FLAGS"].split() == [
        "--xla_gpu_enable_triton_gemm=true",
        "--xla_gpu_deterministic_ops=true",
        "--xla_gpu_autotune_level=0",
    ]


@pytest.mark.parametrize(
    ("name", "value"), [("JAX_PLATFORMS", "cpu"), ("CUDA_VISIBLE_DEVICES", "")]
)
def test_a_worker_with_the_gpu_disabled_has_one_thread(gpu_machine, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    environment = build_worker_environment()
    assert environment["PJRT_NPROC"] == "1" and "XLA_FLAGS" not in environment


def test_a_worker_with_a_driver_but_no_gpu_has_one_thread(gpu_machine):
    gpu_machine.write_text("#!/bin/sh\necho 'No devices were found'\n")
    assert build_worker_environment()["PJRT_NPROC"] == "1"
