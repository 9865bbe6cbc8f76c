"""`--sweep`: an experiment for each combination of protocol fields, and the best combination."""

import dataclasses
import itertools
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from urlb.benchmark.config import overrides, selection
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import AgentSpec
from urlb.benchmark.reporting import sweep_table
from urlb.benchmark.scheduling.planner import Experiment
from urlb.benchmark.scores.leaderboard import compute_leaderboard
from urlb.benchmark.scores.readers.run_records import read_records
from urlb.benchmark.scores.statistics import MIN_INTERVAL_SEEDS
from urlb.benchmark.scores.table import LOCAL, to_dataframe
from urlb.errors import InputError

WINNER_DIRECTORY = "winner"
"""In the output directory. There, its runs share no row with those that selected it."""


def resolve_experiments(
    options: TrainOptions, resolve: Callable[..., Experiment]
) -> list[Experiment]:
    """`resolve(options, traces=True)` expands the agent's fields, and this the protocol's."""
    if not options.sweep:
        return [resolve(options)]
    if "finetune_from" in options.sweep:
        options = _add_snapshot_frames(options, resolve)
    variants = {}
    # Tracing takes seconds for each combination, so all are validated before it starts.
    for combination in overrides.expand_grid(overrides.split_overrides(options.sweep)[0]):
        variant = _fix_values(options, combination)
        variants[resolve(variant, traces=False).protocol_directory] = variant
    return [resolve(variant) for variant in variants.values()]


def summarize_sweep(experiments: list[Experiment], options: TrainOptions) -> sweep_table.Sweep:
    """Writes sweep.csv, from the requested tasks and seeds only."""
    rows, start_frames, used_seeds = [], [], set(experiments[0].seeds)
    combinations = [(e, spec) for e in experiments for spec in e.agent_specs]
    for experiment in experiments:
        scores = to_dataframe(read_records({LOCAL: [experiment.protocol_directory]}))
        protocol = _get_protocol(experiment)
        for spec in experiment.agent_specs:
            runs = scores[scores["agent"] == spec.configs["finetune"].name]
            used_seeds.update(scores["seed"][scores["agent"].str.startswith(spec.base)].tolist())
            runs = runs[(runs["code"] == spec.code_version) & runs["seed"].isin(experiment.seeds)]
            ranking = compute_leaderboard(runs, experiment.task_names, experiment.seeds)
            start_frames.append(protocol.start_frame if spec.pretrains else 0)
            values = _get_overrides(experiment, spec) | {"finetune_from": protocol.start_frame}
            rows.append(
                {"agent": _get_unswept_name(spec, options.sweep)}
                | {key: values[key] for key in options.sweep}
                | sweep_table.select_columns(ranking)
            )
    table = pd.DataFrame(rows)
    command = None
    if (index := sweep_table.find_winner(table)) is not None:
        command = _format_command(*combinations[index], options, used_seeds)
    return sweep_table.write_sweep(table, list(options.sweep), start_frames, command, options.out)


def _add_snapshot_frames(options: TrainOptions, resolve: Callable[..., Experiment]) -> TrainOptions:
    """Makes pretraining save a snapshot at every swept `finetune_from`, unless it does anyway."""
    if "snapshot_frames" in options.set | options.sweep:
        return options
    first = overrides.expand_grid(options.sweep)[0] | {"finetune_from": 0}
    protocol = _get_protocol(resolve(_fix_values(options, first), traces=False))
    frames = {
        overrides.convert_overrides(Protocol, {"finetune_from": value})["finetune_from"]
        for value in options.sweep["finetune_from"]
    } - {0}
    if "pretrain_frames" not in options.sweep and max(frames, default=0) > protocol.pretrain_frames:
        raise InputError(
            f"finetune_from ({max(frames)}) must be at most pretrain_frames "
            f"({protocol.pretrain_frames})."
        )
    if frames <= {*protocol.snapshot_frames, protocol.pretrain_frames}:
        return options
    return _fix_values(options, {"snapshot_frames": sorted(frames)})


def _fix_values(options: TrainOptions, values: dict[str, Any]) -> TrainOptions:
    """Returns `options` with `values` in `set`, and their keys no longer in `sweep`."""
    grid = {key: swept for key, swept in options.sweep.items() if key not in values}
    return dataclasses.replace(options, set=options.set | values, sweep=grid)


def _get_protocol(experiment: Experiment) -> Protocol:
    return experiment.protocols[experiment.tasks[0].domain.name]


def _get_overrides(experiment: Experiment, spec: AgentSpec) -> dict[str, Any]:
    """Returns the combination's values by `--set` key."""
    agent_values = {overrides.AGENT_PREFIX + name: value for name, value in spec.overrides.items()}
    return experiment.protocol_overrides | agent_values


def _get_unswept_name(spec: AgentSpec, grid: Mapping[str, Any]) -> str:
    swept = overrides.split_overrides(grid)[1]
    values = {name: value for name, value in spec.overrides.items() if name not in swept}
    name = overrides.derive_name(spec.base, defaultdict(object), values)
    return overrides.add_dataset_name(name, spec.dataset_name)


def _format_command(
    experiment: Experiment, spec: AgentSpec, options: TrainOptions, used_seeds: set[int]
) -> str:
    count = max(len(selection.parse_seeds(experiment.suite.seeds)), MIN_INTERVAL_SEEDS)
    first = next(s for s in itertools.count(1) if used_seeds.isdisjoint(range(s, s + count)))
    values = _get_overrides(experiment, spec)
    if "snapshot_frames" in values.keys() - options.set.keys() - options.sweep.keys():
        del values["snapshot_frames"]  # The sweep added these, and the winner needs at most one.
        frame = _get_protocol(experiment).finetune_from
        if frame not in (0, *experiment.suite.protocol.snapshot_frames):
            values["snapshot_frames"] = frame
    words = [
        *("urlb", "bench", "--agent", spec.import_path),
        *("--protocol", experiment.suite_import_path),
        *(("--tasks", ",".join(options.tasks)) if options.tasks else ()),
        *(("--dataset", str(options.dataset)) if options.dataset else ()),
        *("--seeds", f"{first}-{first + count - 1}", "--out", str(options.out / WINNER_DIRECTORY)),
        *("--set", *(f"{key}={value}" for key, value in values.items())),
    ]
    return shlex.join(words)
