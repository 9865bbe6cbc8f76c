"""A real Slurm of one node, on loopback. It runs as root where slurm-wlm is installed."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import submitit  # noqa: F401  (imported inside a test, it makes absl close the captured stderr)

from tests.faults.support import (
    BENCH,
    get_checkpoint_times,
    read_outputs,
    start_process,
    wait_until,
)

pytestmark = pytest.mark.skipif(
    not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs slurm-wlm, and root"
)
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/node.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=2
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=6000
SlurmdParameters=config_overrides
PartitionName=main Nodes=ALL Default=YES
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


@pytest.fixture
def one_node(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:  # A socket's path must be short.
        host, settings = socket.gethostname().partition(".")[0], Path(directory, "slurm.conf")
        settings.write_text(CONFIGURATION.format(host=host, ports=ports, directory=directory))
        monkeypatch.setenv("SLURM_CONF", str(settings))
        Path(directory, "key").write_bytes(os.urandom(64))
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munge = ["munged", "-Ff", *(f"--{name}={directory}/{file}" for name, file in files.items())]
        daemons = [subprocess.Popen(munge)]
        try:
            wait_until(Path(directory, "munge").exists)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_until(lambda: slurm("sinfo", "-h", "-o", "%T") == ["idle"], 60)
            yield
        finally:
            slurm("scancel", "-n", "urlb")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_a_pre_empted_job_resumes_and_fine_tuning_waits_for_it(
    run_cli, one_node, uninterrupted_outputs
):
    assert "partition" in run_cli(f"{BENCH} --on slurm --slurm partition=absent", expect=2).err
    with start_process(f"{BENCH} --on slurm --checkpoint-seconds 0.01") as process:
        wait_until(lambda: get_checkpoint_times() or process.poll() is not None)
        [job] = slurm("squeue", "-h", "-t", "running", "-o", "%i")
        assert "Dependency" in slurm("squeue", "-h", "-t", "pending", "-o", "%r")
        slurm("scancel", "--signal=USR2", job)
        wait_until(lambda: job in slurm("squeue", "-h", "-t", "pending", "-o", "%i"))
        assert get_checkpoint_times()
        # It would wait two minutes. A launch in the second of the requeue can be rejected.
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now+5")
        message = process.communicate()[1]
    assert process.returncode == 0, message
    assert read_outputs("results") == uninterrupted_outputs
