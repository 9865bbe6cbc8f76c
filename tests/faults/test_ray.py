"""A real Ray cluster of two nodes, on loopback."""

import contextlib
import ipaddress
import sys
import types
from pathlib import Path

import psutil
import pytest

from tests.faults.support import (
    BENCH,
    SHORT_BENCH,
    get_checkpoint_times,
    read_outputs,
    start_process,
    wait_until,
)
from urlb.benchmark.scheduling.executors import cluster, ray
from urlb.errors import InputError, require_extra


@pytest.fixture
def two_nodes(monkeypatch, tmp_path_factory):
    for name, value in ray.LOOPBACK_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    from ray.cluster_utils import Cluster

    # The nodes start elsewhere, so they cannot find the agent's file by themselves.
    with contextlib.chdir(tmp_path_factory.mktemp("nodes")):
        nodes = Cluster()
        nodes.add_node(num_cpus=0, include_dashboard=False)
        nodes.add_node(num_cpus=1)
    yield nodes
    nodes.shutdown()


def test_a_lost_node_leaves_outputs_bit_identical(run_cli, two_nodes, uninterrupted_outputs):
    nodes = two_nodes
    line = f"{BENCH} --on ray --address {nodes.address} --checkpoint-seconds 0.01"
    with start_process(line) as process:
        wait_until(lambda: get_checkpoint_times() or process.poll() is not None)
        Path("toy_agents.py").unlink()
        [lost] = nodes.worker_nodes
        raylet = psutil.Process(lost.all_processes["raylet"][0].process.pid)
        for child in raylet.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        nodes.remove_node(lost, allow_graceful=False)
        nodes.add_node(num_cpus=2)
        message = process.communicate()[1]
    assert process.returncode == 0, message
    assert read_outputs("results") == uninterrupted_outputs


def test_a_cluster_that_the_command_starts_listens_on_loopback_only(run_cli):
    with start_process(f"{SHORT_BENCH.replace('bench', 'pretrain')} --on ray") as process:
        assert any(line.startswith("Runs:") for line in process.stderr)
        parent = psutil.Process(process.pid)
        addresses = set()
        for member in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr.ip for c in member.net_connections() if c.status == "LISTEN"}
        assert process.wait() == 0 and Path(process.stdout.read().strip()).exists()
    plain = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses}
    assert plain and all(address.is_loopback for address in plain)


def test_no_cluster_is_started_if_ray_was_imported_without_the_loopback_setting(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", types.SimpleNamespace(is_initialized=lambda: False))
    monkeypatch.delenv(ray.MULTI_NODE_VARIABLE, raising=False)
    with pytest.raises(InputError, match="every network interface"), ray.connect("local"):
        pass


def test_storage_that_is_not_shared_is_named(tmp_path):
    assert "does not see" in cluster.check_node(tmp_path / "absent", None)
    assert "file locks" in cluster.check_node(tmp_path, None)
    with cluster.create_probe_directory(tmp_path) as token:
        assert cluster.check_node(token, None) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--on ray", "pass --protocol"),
        ("--address somewhere", "--address needs --on ray"),
        ("--slurm time=5", "--slurm needs --on slurm"),
    ],
)
def test_bad_cluster_options_are_rejected(run_cli, arguments, cause):
    assert cause in run_cli(f"bench --agent cic {arguments}", expect=2).err


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(ValueError, match=r'pip install "\.\[ray\]"'):
        require_extra("--on ray", "ray", "an-absent-package")
