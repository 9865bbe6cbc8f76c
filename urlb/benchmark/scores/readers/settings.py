"""The settings of imported runs, which keep variants of an agent or protocol apart."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from urlb.benchmark.config.overrides import derive_name
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scores.readers.csv_table import CsvTable

PRETRAINED_DDPG = "ddpg+pretrained"
RUN_SETTINGS = "replay_buffer_size", "update_encoder", "frame_stack"
"""The original URLB's top-level keys that change what is learned and are not protocol fields."""
_AGENT_COLUMNS = {
    *RUN_SETTINGS,
    *("lr", "learning_rate", "batch_size", "hidden_dim", "nstep", "n_step", "discount"),
    *("num_seed_frames", "num_eval_episodes"),
}
_PROTOCOL_COLUMNS = "snapshot_ts", "pretrain_frames", "obs_type", "action_repeat"
_BUDGET_COLUMNS = "finetune_frames", "num_train_frames"
_IGNORED_KEYS = (
    *("name", "target", "device", "use_tb", "use_wandb", "seed", "task", "domain"),
    *("obs_shape", "action_shape", "obs_type", "reward_free", "num_expl_steps"),
)
"""Agent keys that identify a run, or that the training script fills in."""


def normalize_settings(values: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (key, _normalize_value(str(value)))
        for key, value in sorted(values.items())
        if value != "" and key.strip("_") not in _IGNORED_KEYS
    )


def is_pretraining(cells: Mapping[str, str]) -> bool:
    return cells.get("reward_free", "").lower() in ("true", "1")


class SettingColumns:
    """The columns of a score file that hold settings, as wandb's run table has."""

    def __init__(self, table: CsvTable, has_frame_column: bool) -> None:
        self._rows = table.rows
        self._agent_columns = [
            name for name in table.columns if name in _AGENT_COLUMNS or name.startswith("agent_")
        ]
        self._protocol_values = {
            name: {_normalize_value(cells[name]) for cells in table.rows.values()} - {"", "0"}
            for name in (*_PROTOCOL_COLUMNS, *(() if has_frame_column else _BUDGET_COLUMNS))
            if name in table.columns
        }

        self.columns = [*self._agent_columns, *self._protocol_values]

    def describe_run(self, line: int, agent: str, protocol: str) -> dict[str, Any]:
        """Returns the `agent`, `protocol` and `settings` of a row.

        The protocol gets a suffix for each value that contradicts it. For a protocol that is
        not built in, that is any value but URLB's in a column that varies.
        """
        cells, standard = self._rows[line], _get_standard_values(protocol)
        departures = {}
        for name, values in self._protocol_values.items():
            value = _normalize_value(cells[name])
            if value in values and (protocol in SUITES or len(values) > 1):
                departures[name] = value
            if name == "snapshot_ts" and agent == "ddpg" and value in values:
                agent = PRETRAINED_DDPG
        values_by_key = {name.removeprefix("agent_"): cells[name] for name in self._agent_columns}
        return {
            "agent": agent,
            "protocol": derive_name(protocol, standard, departures) if departures else protocol,
            "settings": normalize_settings(values_by_key),
        }


@functools.lru_cache(maxsize=4096)
def _get_standard_values(protocol: str) -> dict[str, str]:
    suite = SUITES.get(protocol, SUITES["urlb"])
    frames = str(suite.protocol.pretrain_frames)
    values = frames, frames, *(("pixels", "2") if suite.pixels else ("states", "1"))
    budget = suite.protocol.finetune_frames  # The original trains 10 frames past its budget.
    budgets = str(budget), str(budget + 10)
    return dict(zip((*_PROTOCOL_COLUMNS, *_BUDGET_COLUMNS), (*values, *budgets), strict=True))


@functools.lru_cache(maxsize=4096)
def _normalize_value(text: str) -> str:
    """Returns one spelling for values such as 1e-4 and 0.0001, or True and true."""
    with contextlib.suppress(ValueError):
        return f"{float(text.replace(',', '.')):.12g}"
    return text.lower()
