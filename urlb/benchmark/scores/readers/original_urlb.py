"""Run directories of the original URLB and its forks: a Hydra configuration and an eval.csv."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from urlb.benchmark.config.overrides import derive_name
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scores import names
from urlb.benchmark.scores.readers import curves, settings
from urlb.benchmark.scores.readers.curves import SCORED_FRAME
from urlb.benchmark.scores.readers.score_layout import parse_path
from urlb.benchmark.scores.table import MISSING, ScoreRow, get_protocol_group
from urlb.tasks import registry

CONFIG_PATH = Path(".hydra/config.yaml")
_STATES = {"obs_type": "states", "update_every_steps": 2, "action_repeat": 1}
_PIXELS = _STATES | {"obs_type": "pixels", "action_repeat": 2}
_EXTRA_PROTOCOLS = "urlb-extra", "lite-extra"
_FIXED_SETTINGS = dict.fromkeys(("urlb", "lite", *_EXTRA_PROTOCOLS), _STATES)
_FIXED_SETTINGS["urlb-pixels"] = _PIXELS
"""By protocol, the original's settings that `Protocol` has no field for."""


class _Agent(msgspec.Struct):
    """An agent without the DDPG backbone has only a name."""

    name: str
    lr: float | None = None
    hidden_dim: int | None = None
    batch_size: int | None = None
    nstep: int | None = None
    update_every_steps: int | None = None


class _Config(msgspec.Struct):
    agent: _Agent
    task: str
    seed: int
    snapshot_ts: int
    obs_type: str
    discount: float
    num_seed_frames: int
    num_eval_episodes: int
    batch_size: int | str = ""
    """This and `nstep` usually refer to the agent's, as in ${agent.nstep}."""
    nstep: int | str = ""
    reward_free: bool = False
    action_repeat: int = 1


def is_run_directory(directory: Path, subdirectories: list[str], filenames: list[str]) -> bool:
    """Logs without a configuration count, unless their path names the task and seed instead."""
    if CONFIG_PATH.parent.name in subdirectories:
        return True
    has_logs = {curves.ORIGINAL_FILENAME, "train.csv"} <= set(filenames)
    return has_logs and not {"task", "seed"} <= parse_path(directory / "eval").keys()


def read_runs(directories: list[Path], source: str) -> list[ScoreRow]:
    """Returns the fine-tuning runs, each scored at `SCORED_FRAME`."""
    ancestors = {parent for directory in directories for parent in directory.parents}
    rows = []
    for directory in directories:
        fields: dict[str, Any] = {"source": source, "location": str(directory)}
        try:
            if not (loaded := _load_config(directory / CONFIG_PATH)):
                continue
            fields |= _describe_run(*loaded)
            if loaded[0].reward_free:
                raise ValueError(
                    "it ran with reward_free=true, so it did not fine-tune on the task"
                )
            fields |= _read_score(directory / curves.ORIGINAL_FILENAME, fields["task"])
        except ValueError as error:
            if directory in ancestors and "agent" not in fields:
                warnings.warn(f"Skipped the logs in {directory}: {error}.", stacklevel=2)
                continue
            fields["error"] = str(error)
        rows.append(ScoreRow(**fields))
    return rows


def _load_config(path: Path) -> tuple[_Config, dict[str, Any]] | None:
    """Returns None for a pretraining run, which has a domain instead of a task, and no score."""
    if not path.is_file():
        raise ValueError(f"it lacks {CONFIG_PATH}, which names its agent, task and seed")
    try:
        values = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        if isinstance(values, dict) and "domain" in values and "snapshot_ts" not in values:
            return None
        return msgspec.convert(values, _Config, strict=False), values
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise ValueError(f"{CONFIG_PATH} is not a configuration of URLB's ({error})") from None


def _describe_run(config: _Config, values: dict[str, Any]) -> dict[str, Any]:
    agent, task = names.normalize_agent_name(config.agent.name), names.find_task(config.task)
    from_scratch = agent == "ddpg" and not config.snapshot_ts
    has_backbone = None not in msgspec.structs.astuple(config.agent)
    base, protocol, fields = _derive_protocol(config, from_scratch, has_backbone)
    hyperparameters = {key: values.get(key, "") for key in settings.RUN_SETTINGS}
    hyperparameters |= {str(key): value for key, value in values["agent"].items()}
    if not has_backbone:
        hyperparameters |= {"batch_size": config.batch_size, "nstep": config.nstep}
    return {
        "agent": settings.PRETRAINED_DDPG if agent == "ddpg" and not from_scratch else agent,
        "task": task.name if task else config.task,
        "domain": task.domain.name if task else "",
        "seed": config.seed,
        "protocol": protocol,
        "track": "" if has_backbone else "open",
        "settings": settings.normalize_settings(hyperparameters),
        "start_frame": config.snapshot_ts,
        "protocol_group": get_protocol_group(base, fields),
    }


def _read_score(path: Path, task: str) -> dict[str, Any]:
    if task not in names.KNOWN_TASKS:
        raise ValueError(names.describe_unknown_task(task))
    curve = curves.read_original_evaluations(path) if path.exists() and path.stat().st_size else []
    scored = [evaluation for evaluation in curve if evaluation.frame == SCORED_FRAME]
    if all(evaluation.frame < SCORED_FRAME for evaluation in curve):
        return {"status": MISSING}
    if not scored:
        raise ValueError(f"{path.name} has no evaluation at frame {SCORED_FRAME:,}")
    if len({evaluation.score for evaluation in scored}) > 1:
        lines = " and ".join(str(evaluation.line) for evaluation in scored)
        raise ValueError(
            f"{path.name} has different scores at frame {SCORED_FRAME:,}, rows {lines}"
        )
    expert_score = names.KNOWN_TASKS[task].expert_score
    return {
        "score": scored[0].score,
        "normalized_score": scored[0].score / expert_score,
        "expert_score": expert_score,
        "location": f"{path}, row {scored[0].line}",
        "curve": tuple((e.frame, e.score) for e in curve if e.frame <= SCORED_FRAME),
    }


def _derive_protocol(
    config: _Config, from_scratch: bool, has_backbone: bool
) -> tuple[str, str, dict[str, Any]]:
    """Returns the nearest protocol, its name with the run's departures, and the run's fields."""
    agent = config.agent
    fields: dict[str, Any] = {
        "discount": config.discount,
        "warmup_frames": config.num_seed_frames,
        "score_episodes": config.num_eval_episodes,
        "obs_type": config.obs_type,
        "action_repeat": config.action_repeat,
    }
    if has_backbone:
        fields |= {
            "hidden_dim": agent.hidden_dim,
            "batch_size": agent.batch_size
            if isinstance(config.batch_size, str)
            else config.batch_size,
            "learning_rate": agent.lr,
            "n_step": agent.nstep if isinstance(config.nstep, str) else config.nstep,
            "update_every_steps": agent.update_every_steps,
        }
    bases: Sequence[str] = ("urlb-pixels",) if config.obs_type == "pixels" else ("urlb", "lite")
    if names.find_task(config.task) in registry.EXTRA:
        bases = _EXTRA_PROTOCOLS
    standard = {base: vars(SUITES[base].protocol) | _FIXED_SETTINGS[base] for base in bases}
    base = min(standard, key=lambda name: len(fields.items() - standard[name].items()))
    budget = SUITES[base].protocol.pretrain_frames
    if not from_scratch and config.snapshot_ts != budget:
        is_earlier = 0 < config.snapshot_ts < budget
        fields["finetune_from" if is_earlier else "pretrain_frames"] = config.snapshot_ts
    return base, derive_name(base, standard[base], fields), fields
