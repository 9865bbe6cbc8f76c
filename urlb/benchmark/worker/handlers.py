"""Dispatches each request that needs JAX or MuJoCo."""

import contextlib
import functools
import gc
import logging
from collections.abc import Callable, Iterable
from typing import Any

import jax.monitoring

from urlb.benchmark.config import messages
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.training import loader
from urlb.benchmark.training.trainer import Callbacks
from urlb.benchmark.worker import (
    check,
    code_upload,
    describe,
    execution,
    profile,
    resource_estimate,
    runtime,
    tracing,
    video,
    watchdog,
)
from urlb.errors import InputError


@functools.cache
def get_hardware() -> dict[str, Any]:
    """The first call configures this process as a worker."""
    gc.freeze()  # Later collections skip the libraries' objects.
    # dm_control warns of each unreachable hand position that a Jaco reset samples and rejects.
    logging.getLogger("absl").addFilter(lambda record: record.module != "inverse_kinematics")
    jax.monitoring.register_scalar_listener(watchdog.on_jax_event_start)
    jax.monitoring.register_event_duration_secs_listener(watchdog.on_jax_event_end)
    return runtime.configure_jax()


def handle_request(request: messages.Request[Any]) -> Any:
    match request:
        case messages.HardwareRequest():
            return get_hardware()
        case messages.ListAgentsRequest():
            return {name: loader.describe_agent(name) for name in BUILT_IN_AGENTS}
        case messages.DescribeRequest():
            return describe.describe_experiment(request)
        case messages.TraceRequest(run):
            return tracing.hash_run(run)
        case messages.ResourceRequest(runs):
            return resource_estimate.estimate_resources(runs)
        case messages.CopyCodeRequest(import_path, directory):
            return code_upload.copy_user_code(import_path, directory)
        case messages.CheckRequest(runs):
            return check.check_agent(runs)
        case messages.ZeroShotOnlyRequest(import_path):
            return loader.load_agent(import_path).default.zero_shot_only
        case messages.ProfileRequest(groups, seconds):
            return profile.profile_groups(groups, seconds)
        case messages.VideoRequest(options, _, snapshot, output_path):
            task = describe.select_video_task(request)
            return video.record_video(options, snapshot, task, output_path)
    raise TypeError(f"{type(request).__name__} has no handler")


def preload_agents(import_paths: Iterable[str]) -> None:
    for import_path in import_paths:
        with contextlib.suppress(InputError):  # The agent's own runs record the error.
            loader.load_agent(import_path)


def train(
    group: RunGroup,
    on_progress: Callable[[int], None],
    on_warning: Callable[[str], None],
    should_stop: Callable[[], bool],
) -> execution.Results:
    callbacks = Callbacks(on_progress, on_warning, should_stop, group.checkpoint_seconds)
    return execution.run_group(group, callbacks, get_hardware())
