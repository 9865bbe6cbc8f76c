"""Score files: a row for each run or each evaluation, or a column for each task."""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urlb.benchmark.config.selection import TRACKS
from urlb.benchmark.config.suites import SUITES, UNASSIGNED
from urlb.benchmark.scores import names
from urlb.benchmark.scores.leaderboard import LEADING_COLUMNS, TRAILING_COLUMNS
from urlb.benchmark.scores.readers import score_layout, settings
from urlb.benchmark.scores.readers.csv_table import CsvTable
from urlb.benchmark.scores.readers.curves import SCORED_FRAME
from urlb.benchmark.scores.readers.leaderboard_csv import is_leaderboard
from urlb.benchmark.scores.table import (
    CSV_COLUMNS,
    DONE,
    FAILED,
    MISSING,
    ScoreRow,
    split_agent_name,
)
from urlb.errors import InputError

STATUSES = {
    **dict.fromkeys(("", "done", "ok", "finished", "complete", "completed", "success"), DONE),
    **dict.fromkeys(("failed", "diverged", "crashed", "error"), FAILED),
    **dict.fromkeys(("missing", "running", "pending", "killed", "preempted"), MISSING),
}


def read_scores(
    table: CsvTable, source: str, default_protocol: str = UNASSIGNED, path: Path | None = None
) -> list[ScoreRow]:
    """Returns a row for each run. `path` supplies the fields that have no column."""
    if is_leaderboard(table):
        raise InputError(
            f"{table.name} is a leaderboard, and ranking needs each run's score. "
            "Give the scores.csv beside it."
        )
    parser = _RowParser(table, source, default_protocol, path)
    evaluations = list(parser.parse_rows())
    if not evaluations:
        raise InputError(f"{table.name} has a header but no scores.")
    if "frame" in parser.columns:
        return list(_select_scored_evaluations(evaluations))
    return [row for row, _ in evaluations]


class _RowParser:
    def __init__(
        self, table: CsvTable, source: str, default_protocol: str, path: Path | None
    ) -> None:
        self.table, self.source, self.default_protocol = table, source, default_protocol
        self.columns = score_layout.find_columns(table)
        self.constants = score_layout.parse_path(path) if path else {}
        # In a foreign file, columns named `source` or `code` may mean anything.
        self.is_native_format = set(CSV_COLUMNS) <= set(table.columns)
        self.has_several_sources = (
            self.is_native_format and len({row["source"] for row in table.rows.values()}) > 1
        )
        self.task_columns = []
        if not self.columns.keys() & {"task", "score"}:
            self.task_columns = self._find_task_columns()
        if "frame" in self.columns and not any(
            row[self.columns["frame"]] for row in table.rows.values()
        ):
            del self.columns["frame"]
        self._require_fields()
        self.settings = settings.SettingColumns(table, "frame" in self.columns)

    def _find_task_columns(self) -> list[str]:
        tasks = [column for column in self.table.columns if names.find_task(column)]
        if len(set(tasks)) < len(tasks):
            raise InputError(f"{self.table.name} has several columns for one task.")
        known = {"", "protocol", "track", *tasks, *self.columns.values()}
        if tasks and (ignored := [c for c in self.table.columns if c not in known]):
            message = f"{self.table.name}: ignored columns that name no task: {', '.join(ignored)}."
            warnings.warn(message, stacklevel=2)
        return tasks

    def _require_fields(self) -> None:
        present = {*self.columns, *self.constants}
        if self.task_columns:  # In one agent's matrix, each row is a seed.
            present |= {"task", "score"} | (set() if "agent" in self.columns else {"seed"})
        absent = [field for field in score_layout.REQUIRED_FIELDS if field not in present]
        if absent and {"episode_length", "episode_reward", "frame"} <= set(self.table.columns):
            raise InputError(
                f"{self.table.name} is an eval.csv of the original URLB, without the "
                ".hydra/config.yaml that names its agent, task and seed. Add those columns, or "
                "move it to AGENT/TASK/seed1/eval.csv, as in ddpg/walker_walk/seed1/eval.csv."
            )
        if absent:
            raise InputError(
                f"{self.table.name} has no {' or '.join(absent)} column. It needs agent, task, "
                f"seed and score, and has {', '.join(filter(None, self.table.columns))}."
            )

    def _select_lines(self) -> list[int]:
        """Returns the lines that have a fine-tuning return."""
        rows = self.table.rows
        lines = [line for line, cells in rows.items() if not settings.is_pretraining(cells)]
        if skipped_count := len(rows) - len(lines):
            message = f"{self.table.name}: skipped {skipped_count} rows of reward-free runs."
            warnings.warn(message, stacklevel=2)
        if "metric" not in self.columns or self.columns.get("score") != "value" or not lines:
            return lines
        metric_by_line = {line: names.to_snake_case(rows[line]["metric"]) for line in lines}
        metrics = sorted(set(metric_by_line.values()))
        matches = score_layout.match_names("score", metrics)
        if len(matches) != 1:
            raise InputError(
                f"{self.table.name} has the metrics {', '.join(metrics[:20])}. "
                "Name the evaluation return score."
            )
        return [line for line in lines if metric_by_line[line] == matches[0]]

    def parse_rows(self) -> Iterator[tuple[ScoreRow, float]]:
        """Yields each evaluation with its frame, which is -1 if it has none."""
        for index, line in enumerate(self._select_lines(), 1):
            cells = self.table.rows[line]
            texts = self.constants | {field: cells[name] for field, name in self.columns.items()}
            for score_column in self.task_columns or [self.columns["score"]]:
                fields: dict[str, Any] = {"location": self.table.format_location(line)}
                if self.task_columns:
                    texts["task"] = score_column
                    if "seed" not in self.columns and "seed" not in self.constants:
                        texts["seed"] = "" if "frame" in self.columns else str(index)
                try:
                    self._parse_identity(line, texts, fields)
                    self._parse_result(line, texts, score_column, fields)
                except ValueError as error:
                    fields["error"] = str(error)
                frame = fields.pop("frame", -1)
                yield ScoreRow(**fields), frame

    def _parse_identity(self, line: int, texts: dict[str, str], fields: dict[str, Any]) -> None:
        """Fills in what the filters read, as far as the row is valid."""
        cells = self.table.rows[line]
        # The domain comes first, since reach_top_left alone is Jaco's and also the maze's.
        qualified_name = f"{cells['domain']} {texts['task']}"
        task = names.find_task(qualified_name) or names.find_task(texts["task"])
        fields["task"] = task.name if task else texts["task"]
        fields["domain"] = task.domain.name if task else ""
        fields["source"] = self.source + (f":{cells['source']}" if self.has_several_sources else "")
        fields["code"] = cells["code"] if self.is_native_format else ""
        agent = names.normalize_agent_name(texts["agent"])
        fields["agent"], fields["version"] = split_agent_name(agent, fields["code"])
        protocol = names.normalize_protocol_name(cells["protocol"])
        fields["protocol"] = self.default_protocol if protocol == UNASSIGNED else protocol
        if self.settings.columns and not self.is_native_format:
            fields |= self.settings.describe_run(line, fields["agent"], fields["protocol"])
        if "seed" in self.columns:
            seed = self.table.parse_number(line, self.columns["seed"])
        elif texts["seed"]:
            seed = float(texts["seed"])
        else:
            raise ValueError("a table with a frame column also needs a seed column")
        if not seed.is_integer() or not 0 <= seed < 2**53:
            raise ValueError(f"the seed {texts['seed']!r} is not an integer from 0 to 2**53")
        fields["seed"] = int(seed)
        if cells["track"].lower() not in (*TRACKS, ""):
            raise ValueError(f"the track {cells['track']!r} is neither {' nor '.join(TRACKS)}")
        fields["track"] = cells["track"].lower()

    def _parse_result(
        self, line: int, texts: dict[str, str], score_column: str, fields: dict[str, Any]
    ) -> None:
        cells, task = self.table.rows[line], names.KNOWN_TASKS.get(fields["task"])
        is_user_suite = fields["protocol"].partition("+")[0] not in (*SUITES, UNASSIGNED)
        if self.is_native_format and is_user_suite and (not task or "~" in fields["protocol"]):
            if cells["domain"] in (*LEADING_COLUMNS, *TRAILING_COLUMNS, ""):
                raise ValueError(f"a domain cannot be named {cells['domain']!r}")
            task, fields["task"], fields["domain"] = None, texts["task"], cells["domain"]
        elif not task:
            raise ValueError(names.describe_unknown_task(texts["task"]))

        status = STATUSES.get(texts.get("status", "").lower())
        if status is None:
            raise ValueError(f"the status {texts['status']!r} is not done, failed or running")
        fields["status"] = status
        if status == DONE and self.task_columns and not cells[score_column]:
            fields["status"] = MISSING
        if "frame" in self.columns and (texts["frame"] or status == DONE):
            fields["frame"] = self.table.parse_number(line, self.columns["frame"], is_count=True)
        if fields["status"] != DONE:
            return
        try:
            score = self.table.parse_number(line, score_column)
        except ValueError as error:
            hint = "" if "ambiguous" in str(error) else " (a failed run needs the status failed)"
            raise ValueError(f"{error}{hint}") from None
        if task is None:
            normalized_score = self.table.parse_number(line, "normalized_score")
        elif score_column.startswith("normali"):
            score, normalized_score = score * task.expert_score, score
        else:
            normalized_score = score / task.expert_score
        fields |= {"score": score, "normalized_score": normalized_score}
        if task:
            fields["expert_score"] = task.expert_score


def _select_scored_evaluations(evaluations: list[tuple[ScoreRow, float]]) -> Iterator[ScoreRow]:
    """Yields each run's evaluation at its protocol's fine-tuning budget."""
    curves: dict[tuple[Any, ...], list[tuple[ScoreRow, float]]] = defaultdict(list)
    for row, frame in evaluations:
        if frame < 0 and row.error:
            yield row
        else:
            agent = names.casefold_name(row.agent)
            curves[row.protocol, agent, row.settings, row.task, row.seed].append((row, frame))
    last_frames = defaultdict(set)
    for key, curve in curves.items():
        last_frames[key[:3]].add(max(frame for _, frame in curve))
    for key, curve in curves.items():
        last_row, last_frame = max(curve, key=lambda evaluation: evaluation[1])
        budget = _get_frame_budget(last_row)
        frames = {frame for _, frame in curve}
        points = tuple(
            (f, row.score) for row, f in curve if f <= budget and math.isfinite(row.score)
        )
        scored = [row._replace(curve=points) for row, frame in curve if frame == budget]
        if scored or last_row.status != DONE:
            yield from scored or [last_row]
        elif last_frame > budget and len(frames) > 1 and min(frames) < budget:
            error = f"this run has no evaluation at frame {budget:,}, where it is scored"
            yield last_row._replace(error=error)
        elif last_frame > budget or frames == last_frames[key[:3]] == {last_frame}:
            protocol = f"{last_row.protocol}+finetune_frames={last_frame:.0f}"
            yield from (row._replace(protocol=protocol) for row, f in curve if f == last_frame)
        else:
            yield last_row._replace(
                status=MISSING, score=float("nan"), normalized_score=float("nan")
            )


def _get_frame_budget(row: ScoreRow) -> int:
    if override := re.search(r"\+finetune_frames=(\d+)", row.protocol):
        return int(override[1])
    suite = SUITES.get(row.protocol.partition("+")[0])
    if suite is None:
        return SCORED_FRAME
    overrides = suite.domain_overrides.get(row.domain, {})
    return overrides.get("finetune_frames", suite.protocol.finetune_frames)
