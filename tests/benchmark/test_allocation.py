"""Jobs and group get_group_sizes for machines that the tests do not have."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import urlb
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.run import AgentSpec, NamedConfig, ResourceEstimate
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scheduling import grouping, planner
from urlb.benchmark.scheduling.allocation import allocate_resources, get_estimate_key
from urlb.benchmark.scheduling.capacity import Capacity

GB = 10**9
STAGES = "pretrain", "finetune"
CPU = Capacity({"backend": "cpu"}, cores=8, memory_bytes=100 * GB, devices=1, jobs=8)


def make_gpu(memory, devices=1):
    return Capacity({"backend": "gpu", "device_memory": memory}, 16, 128 * GB, devices, 3 * devices)


def make_experiment(output_directory, protocol, task_count, seed_count):
    configs = dict.fromkeys(STAGES, NamedConfig("mine", "mine", {}))
    agent_spec, suite = AgentSpec("mine", {}, configs, True, "0", "0", {}), SUITES[protocol]
    names, seeds = dict.fromkeys(STAGES, protocol), list(range(1, seed_count + 1))
    tasks = list(suite.tasks[:task_count])
    return planner.Experiment(
        [agent_spec], tasks, seeds, output_directory, suite, protocol, protocol, {}, names
    )


def allocate(capacity, replay=GB, disk=1000 * GB, jobs=None, batch_runs=None, images=0):
    runs = list(
        planner.build_plan(make_experiment(Path("absent"), "urlb", 12, 10), STAGES).pending.values()
    )
    replays = {(run.stage, run.domain.name): replay for run in runs}
    estimate = ResourceEstimate(replays=replays, images=dict.fromkeys(replays, images))
    estimates = {get_estimate_key(runs[0]): estimate}
    options = TrainOptions(["mine.py:Mine"], jobs=jobs, batch_runs=batch_runs)
    return allocate_resources(runs, estimates, capacity, disk, options)


def get_group_sizes(allocation, stage):
    return [len(group.runs) for group in allocation.groups if group.runs[0].stage == stage]


def test_a_gpu_gets_the_largest_even_batches_that_fit():
    allocation = allocate(make_gpu(80 * GB))  # Three groups have 24 GB each.
    assert (
        get_group_sizes(allocation, "pretrain") == [10] * 3
        and get_group_sizes(allocation, "finetune") == [20, 20] * 3
    )
    assert {group.thread_count for group in allocation.groups} == {5}
    assert get_group_sizes(allocate(make_gpu(80 * GB, devices=2)), "pretrain") == [5] * 6
    assert set(get_group_sizes(allocate(CPU), "finetune")) == {1}


@pytest.mark.parametrize(("jobs", "batch_runs", "threads"), [(1, 10, 8), (8, 5, 2), (4, 1, 4)])
def test_a_batch_has_its_fraction_of_the_cores_up_to_eight(jobs, batch_runs, threads):
    allocation = allocate(make_gpu(80 * GB), jobs=jobs, batch_runs=batch_runs)
    assert {group.thread_count for group in allocation.groups} == {threads}


def test_a_plan_gets_fewer_jobs_or_an_error_if_it_does_not_fit():
    constrained = allocate(
        CPU, replay=10 * GB
    )  # A worker takes 1.2 GB, and three replays at a checkpoint.
    assert (
        constrained.jobs == 3 and "249.6 GB of memory, and 100.0 GB is free" in constrained.warning
    )
    assert allocate(CPU, disk=5 * GB).jobs == 2
    assert allocate(make_gpu(3 * GB)).jobs == 2
    for cause, arguments in {
        "120.5 GB of memory": (CPU, 40 * GB),
        "2.0 GB of disk space": (CPU, GB, GB),
        "1.0 GB of device memory": (make_gpu(GB),),
    }.items():
        with pytest.raises(urlb.InputError, match=f"Even with one job, these runs need {cause}"):
            allocate(*arguments)


def test_groups_on_one_gpu_share_the_host_memory_of_one_process():
    # A process takes 4.2 GB, and a group of one run three copies of its 1 GB replay.
    assert allocate(replace(make_gpu(80 * GB), memory_bytes=13.3 * GB), batch_runs=1).jobs == 3
    assert allocate(replace(make_gpu(80 * GB), memory_bytes=13.1 * GB), batch_runs=1).jobs == 2
    assert (
        allocate(replace(make_gpu(80 * GB, devices=2), memory_bytes=13.3 * GB), batch_runs=1).jobs
        == 1
    )


def test_images_stay_on_the_device_if_one_runs_fit_there():
    def get_image_placement(capacity):
        allocation = allocate(capacity, images=21 * GB)
        on_host = {run.frames_on_host for group in allocation.groups for run in group.runs}
        return on_host, allocation.jobs, max(get_group_sizes(allocation, "pretrain"))

    assert get_image_placement(make_gpu(80 * GB)) == ({False}, 3, 1)
    assert get_image_placement(make_gpu(16 * GB)) == ({True}, 3, 1)
    assert get_image_placement(CPU) == ({True}, 3, 1)


@given(st.integers(1, 50))
def test_every_run_is_started_once_and_after_its_pretraining(batch_runs):
    queue, done = (
        grouping.DependencyQueue(allocate(CPU, replay=1, batch_runs=batch_runs).groups),
        [],
    )
    while queue:
        group = queue.pop()
        assert len(group.runs) <= batch_runs
        assert all(
            run.initial_snapshot.parent in done for run in group.runs if run.initial_snapshot
        )
        done += [run.directory for run in group.runs]
        queue.mark_finished(group)
    assert len(done) == len(set(done)) == 150
