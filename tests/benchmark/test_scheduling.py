"""Progress, time estimates, the planner's recovery and resource limits, with no worker."""

import io
import os

import numpy as np
import pytest
from rich.console import Console

import urlb
from tests.benchmark.test_allocation import STAGES, make_experiment
from urlb import InputError
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.operations import train
from urlb.benchmark.scheduling import capacity, cost, planner
from urlb.benchmark.scheduling.allocation import Allocation
from urlb.benchmark.scheduling.executors import slurm
from urlb.benchmark.scheduling.progress import ProgressReporter, format_duration
from urlb.benchmark.storage import manifest, records, snapshots
from urlb.benchmark.storage.records import RunResult


class FakeClock:
    seconds = 0

    def __call__(self):
        return self.seconds


@pytest.fixture
def experiment(tmp_path):
    return make_experiment(tmp_path, "smoke", task_count=2, seed_count=1)


def list_pending_runs(experiment, stages=STAGES):
    return list(planner.build_plan(experiment, stages).pending.values())


@pytest.fixture
def progress(experiment, monkeypatch):
    """Three groups on two jobs. Each is estimated at 120 s, as is the estimate's prior weight."""
    monkeypatch.setattr(cost, "estimate_seconds", lambda group, on_cpu: 120)
    groups = [RunGroup([run]) for run in list_pending_runs(experiment)]
    clock, output = FakeClock(), io.StringIO()
    reporter = ProgressReporter(groups, 2, True, Console(file=output, width=200), clock)
    return reporter, groups, clock, output


def complete(reporter, group, **result):
    reporter.report_completion(group, {group.runs[0].directory: RunResult(**result)})


def test_the_time_estimate_is_corrected_by_measured_work(progress):
    reporter, groups, clock, output = progress
    assert reporter.estimate_seconds_left() == 120 + 120  # Fine-tuning waits for pretraining.
    reporter.update_progress(groups[0], 0)
    clock.seconds = 240
    reporter.update_progress(groups[0], 1000)
    assert reporter.estimate_seconds_left() == (60 + 120) * (120 + 240) / (120 + 60)
    assert output.getvalue() == "17% done. About 6 min left.\n"

    clock.seconds = 360
    complete(reporter, groups[0], status="done", seconds=360)
    complete(reporter, groups[1], status="done", score=0.5)
    assert reporter.estimate_seconds_left() == 120 * (120 + 360) / (120 + 120)  # On one job
    assert output.getvalue().splitlines()[1:] == [
        "[1/3] mine pretrain_walker seed 1: done in 6 min",
        "[2/3] mine walker_stand seed 1: score 0.50 in 0 s",
    ]


def test_restored_frames_and_failed_groups_do_not_count_as_measured_work(progress):
    reporter, groups, clock, output = progress
    reporter.update_progress(groups[0], 1000)
    assert reporter.estimate_seconds_left() == 60 + 120
    clock.seconds = 1000
    complete(reporter, groups[0], status="failed", error="no memory")
    assert reporter.estimate_seconds_left() == 240 / 2
    assert output.getvalue().splitlines() == [
        "mine pretrain_walker seed 1 is at frame 1,000.",
        "[1/3] mine pretrain_walker seed 1 failed: no memory",
    ]


@pytest.mark.parametrize(("jobs", "expected_seconds"), [(1, 3 * 120), (8, 120 + 120)])
def test_status_counts_the_wait_for_pretraining(experiment, monkeypatch, jobs, expected_seconds):
    monkeypatch.setattr(cost, "estimate_seconds", lambda group, on_cpu: 120)
    groups = [RunGroup([run]) for run in list_pending_runs(experiment)]
    planned = train._build_manifest(Allocation(groups, jobs, 0, 0), on_cpu=True)
    with manifest.publish_manifest(experiment.output_directory, planned):
        assert urlb.status(experiment.output_directory).seconds_left == expected_seconds


def test_a_duration_takes_the_largest_unit_that_gives_at_least_two():
    durations = [format_duration(seconds) for seconds in (119, 120, 7200, 172_800)]
    assert durations == ["119 s", "2 min", "2 h", "2 days"]


def save_finished_run(run):
    snapshots.save(run, run.frames, {"state/weight": np.ones(3)})
    score = 1.0 if run.stage == "finetune" else None
    records.save(run, RunResult("done", score=score), {})
    return run.snapshot_path(run.frames)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(("problem", "break_file"), [("missing", os.remove), ("corrupt", truncate)])
def test_pretraining_is_repeated_only_if_a_pending_run_needs_its_snapshot(
    experiment, problem, break_file
):
    pretraining, first, second = list_pending_runs(experiment)
    snapshot = save_finished_run(pretraining)
    save_finished_run(first)
    [run] = list_pending_runs(experiment)
    assert run.directory == second.directory and not run.awaits_pretraining

    break_file(snapshot)
    repeated, run = list_pending_runs(experiment)
    assert repeated.previous_record_time == records.load(pretraining.directory).finished
    assert run.awaits_pretraining
    [warning] = planner.build_plan(experiment, STAGES).warnings
    assert f"{snapshot} is {problem}" in warning
    with pytest.raises(InputError, match=f"is {problem}"):
        list_pending_runs(experiment, ("finetune",))

    save_finished_run(second)
    assert list_pending_runs(experiment) == []


def test_failed_runs_are_retried_and_a_corrupt_record_must_be_covered(experiment):
    runs = list_pending_runs(experiment)
    for run in runs:
        save_finished_run(run)
    records.save(runs[1], RunResult("failed", error="no memory"), {})
    truncate(runs[2].directory / records.NAME)
    pending = list_pending_runs(experiment)
    assert [run.directory for run in pending] == [run.directory for run in runs[1:]]
    with pytest.raises(InputError, match=r"record\.json is corrupt"):
        list_pending_runs(experiment, ("pretrain",))


@pytest.mark.parametrize(
    ("membership", "contents"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "1000",
                "job/memory.current": "700",
                "job/memory.stat": "anon 500\ninactive_file 200",
                "job/step/memory.max": "max",
                "job/step/memory.current": "700",
            },
        ),
        (
            "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "250000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.usage_in_bytes": "700",
                "memory/memory.stat": "total_inactive_file 200",
            },
        ),
    ],
)
def test_cgroup_limits_and_usage_bound_the_capacity(tmp_path, monkeypatch, membership, contents):
    for name, text in (contents | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(capacity, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(capacity, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    detected = capacity.detect_local_capacity({"backend": "cpu", "devices": 1})
    assert (detected.jobs, detected.memory_bytes) == (3, 500)


def test_slurm_options_reach_the_sbatch_script_with_their_types(tmp_path):
    from submitit.slurm.slurm import _make_sbatch_string

    def make_script(**values):
        return _make_sbatch_string("python", tmp_path, **slurm.convert_parameters(values))

    script = make_script(
        additional_parameters="{'tmp': '10G'}",
        srun_args="--cpu-bind none",
        teardown="echo done",
        exclusive="true",
    )
    expected = {"#SBATCH --tmp=10G", "#SBATCH --requeue", "#SBATCH --exclusive", "echo done"}
    assert expected <= set(script.splitlines()) and "--cpu-bind none python" in script
    script = make_script(use_srun="false", exclusive=False, setup=["a", "b"], time=5)
    assert "srun" not in script and "exclusive" not in script
    assert "\na\nb\n" in script and "--time=5\n" in script
    for values in ({"time": "1:00"}, {"use_srun": "maybe"}, {"qos": "a\nb"}, {"nodes": 2}):
        with pytest.raises(InputError, match="--slurm"):
            make_script(**values)
