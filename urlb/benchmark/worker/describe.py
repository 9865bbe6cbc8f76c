"""Resolves the options that depend on the user's code, before any training starts."""

import sys

import numpy as np

from urlb.benchmark.config import overrides, selection
from urlb.benchmark.config.messages import DescribeRequest, Description, VideoRequest
from urlb.benchmark.storage import files, records, snapshots
from urlb.benchmark.training import loader
from urlb.benchmark.training.user_errors import format_user_error
from urlb.benchmark.worker import data_files, inspection, unused_options
from urlb.errors import InputError, make_unknown_name_error
from urlb.tasks import Task
from urlb.tasks.factory import make_environment


def describe_experiment(request: DescribeRequest) -> Description:
    if request.traces:
        data_files.start_recording()
    options = request.options
    suite_name, suite = loader.load_suite(request.suite_import_path)
    domain_by_task = {task.name: task.domain.name for task in suite.tasks}
    task_names = selection.parse_tasks(options.tasks or "all", domain_by_task)
    tasks = [task for task in suite.tasks if task.name in task_names]
    agents = options.list_agents(suite)

    protocol_values, agent_values = overrides.split_overrides(options.set)
    agent_fields = loader.describe_agent(agents[0][0])[1]
    agent_keys = [overrides.AGENT_PREFIX + name for name in agent_fields]
    protocol_overrides = overrides.convert_overrides(
        type(suite.protocol), protocol_values, "", agent_keys
    )
    protocols = {task.domain: suite.protocol_for(task.domain, protocol_overrides) for task in tasks}
    if request.can_render or not suite.pixels:
        for task in selection.get_custom_tasks(tasks):
            _validate_task(task)
    specs_by_name = {}
    for import_path, instance_values in agents:
        defaults = loader.describe_agent(import_path)[1]
        changed = {
            k: v for k, v in instance_values.items() if k not in defaults or defaults[k] != v
        }
        for combination in overrides.expand_grid(overrides.split_overrides(options.sweep)[1]):
            values = changed | agent_values | combination
            spec = loader.resolve_agent(import_path, values, protocols)
            specs_by_name[spec.configs["finetune"].name] = spec
    agent_specs, warnings = list(specs_by_name.values()), []
    if request.traces:
        agent_specs = [inspection.inspect_agent(spec, protocols) for spec in agent_specs]
        warnings = unused_options.list_warnings(agent_specs, list(protocol_overrides), protocols)
    return Description(suite_name, suite, tasks, protocol_overrides, agent_specs, warnings)


def _validate_task(task: Task) -> None:
    """Takes one step, so that a missing extra or a bug stops the command early."""
    try:
        with make_environment(task, seed=0) as env:
            env.reset()
            time_step = env.step(np.zeros_like(env.action_spec().generate_value()))
            env.observation_spec().validate(time_step.observation)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The task {task.name} does not run. {format_user_error(error)}") from None


def select_video_task(request: VideoRequest) -> Task:
    """Returns the task that `--task` names, or else the one that the run trained on."""
    suite, name = loader.load_suite(request.suite_import_path)[1], request.options.task
    metadata, directory = snapshots.read_metadata(request.snapshot), request.snapshot.parent
    tasks = {task.name: task for task in suite.tasks if task.domain.name == metadata.domain.name}
    if name is None and metadata.stage == "pretrain" and tasks:
        name = suite.pretraining_task(metadata.domain).name
    elif name is None and not (directory / records.NAME).exists():
        raise InputError(
            f"{request.snapshot} has no {records.NAME} beside it to name its task. Pass --task."
        )
    elif name not in tasks:
        name = (name or records.load(directory).task).lower()
    if name not in tasks:
        raise make_unknown_name_error(f"{metadata.domain.name} task", name, tasks)
    files.require_writable(request.output_path.parent)
    print(f"Recording {name}. Without a GPU this can take minutes.", file=sys.stderr)
    return tasks[name]
