"""The checks that the rows of every source pass before they are ranked."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

from urlb.benchmark.config.overrides import derive_name
from urlb.benchmark.config.selection import MAX_SEEDS
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scores import names
from urlb.benchmark.scores.readers.csv_table import raise_row_errors
from urlb.benchmark.scores.table import DONE, MISSING, ScoreRow
from urlb.errors import InputError
from urlb.tasks.registry import CONTROL_TASKS

MAX_ENTRIES = 2000
MAX_TASKS = 500
MAX_NORMALIZED_SCORE = 1.5
"""No score on URLB's tasks exceeds 1.31 times the expert's."""
_MAX_RETURNS = {task.name: task.domain.episode_steps for task in CONTROL_TASKS}
"""The control tasks' rewards are from 0 to 1 a frame."""
_SCORE_LIMITS = _MAX_RETURNS | dict.fromkeys(("ant_maze", "ant_push", "ant_fall", "point_maze"), 1)
"""The score of each of HIRO's mazes is a success rate."""
_LOW_RETURN_DOMAINS = "jaco", "hopper", "point_mass_maze"
"""Those in which a poor policy's return is about 0."""


def assign_entry_names(rows: list[ScoreRow]) -> list[ScoreRow]:
    """Gives an imported agent one spelling, a suffix for each varying setting, and one track."""
    groups = defaultdict(list)
    for row in rows:  # Our own names are exact.
        name = row.agent if row.code else names.casefold_name(row.agent)
        groups[row.protocol, name, row.version, row.source].append(row)
    named = []
    for group in groups.values():
        variants = {row.settings: dict(row.settings) for row in group}
        keys = {key for variant in variants.values() for key in variant}
        varying = {key for key in keys if len({v.get(key) for v in variants.values()}) > 1}
        agents = {
            settings: derive_name(group[0].agent, dict.fromkeys(varying), values)
            if (values := {key: variant[key] for key in varying & variant.keys()})
            else group[0].agent
            for settings, variant in variants.items()
        }
        # Otherwise --track could drop some of an entry's runs.
        tracks = {agents[row.settings]: row.track for row in group if row.track}
        for row in group:
            agent = agents[row.settings]
            track = row.track or tracks.get(agent, "")
            is_unchanged = (agent, track) == (row.agent, row.track)
            named.append(row if is_unchanged else row._replace(agent=agent, track=track))
    return named


def validate_scores(rows: list[ScoreRow]) -> list[ScoreRow]:
    """Returns each run once. Raises `InputError` if the rows cannot be ranked."""
    raise_row_errors(list(dict.fromkeys(_find_row_errors(rows))))
    rows = _deduplicate_scores(rows)
    entries = _group_by_entry(rows)
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"The leaderboard would exceed the limit of {MAX_ENTRIES:,} rows.")
    if len({row.task for row in rows}) > MAX_TASKS:
        raise InputError(f"These scores are of more than the limit of {MAX_TASKS} tasks.")
    for entry_rows in entries:
        _check_entry(entry_rows)
    _check_task_sets(rows)
    return rows


def _get_entry_key(row: ScoreRow) -> tuple[str, str, str, str]:
    return row.protocol, row.agent, row.version, row.source


def _group_by_entry(rows: list[ScoreRow]) -> list[list[ScoreRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[_get_entry_key(row)].append(row)
    return list(groups.values())


def _find_row_errors(rows: list[ScoreRow]) -> Iterator[tuple[str, str]]:
    for row in rows:
        # A user's suite, whose name has a ~, may redefine a task.
        limit = None if "~" in row.protocol else _SCORE_LIMITS.get(row.task)
        if row.error:
            yield row.location, row.error
        elif limit and (row.score < 0 or row.score > limit):
            bounds = f"the possible range of {row.task}, 0 to {limit:,}"
            yield row.location, f"the score {row.score:g} is outside {bounds}"


def _deduplicate_scores(rows: list[ScoreRow]) -> list[ScoreRow]:
    """A finished run replaces an unfinished attempt at the same seed."""
    distinct: dict[tuple[object, ...], ScoreRow] = {}
    repeats, attempts, errors = [], [], []
    for row in sorted(rows, key=lambda row: (row.status != DONE, row.status == MISSING)):
        first = distinct.setdefault((*_get_entry_key(row), row.task, row.seed), row)
        if row.status != DONE and (first is not row or (row.status == MISSING and not row.code)):
            attempts.append(row.location)
        elif first is not row and first.score == row.score:
            repeats.append(f"{row.location} repeats {first.location}, and is counted once.")
        elif first is not row:
            error = (
                f"{row.agent} on {row.task} with seed {row.seed} scores {row.score:g} here and "
                f"{first.score:g} in {first.location}. Keep one, or give each its own seed"
            )
            errors.append((row.location, error))
    raise_row_errors(errors)
    if repeats:
        more = f" So are {len(repeats) - 1} more repeats." if repeats[1:] else ""
        warnings.warn(repeats[0] + more, stacklevel=2)
    if attempts:
        warnings.warn(
            f"Skipped {len(attempts)} unfinished runs, such as {attempts[0]}. "
            "Each counts as missing unless another run has finished its seed.",
            stacklevel=2,
        )
    return list(distinct.values())


def _check_entry(rows: list[ScoreRow]) -> None:
    agent = rows[0].agent
    if (seed_count := len({row.seed for row in rows})) > MAX_SEEDS:
        raise InputError(f"{agent} has {seed_count:,} seeds, and the limit is {MAX_SEEDS:,}.")
    for field, noun in ("track", "tracks"), ("code", "versions of its code"):
        locations = {getattr(row, field): row.location for row in rows if getattr(row, field)}
        if len(locations) > 1:
            raise InputError(
                f"{' and '.join([*locations.values()][:2])} put {agent} on different {noun}, "
                f"{' and '.join([*locations][:2])}, so they cannot share a row."
            )
    imported = [r for r in rows if not r.code and r.task in _MAX_RETURNS and r.status == DONE]
    if imported and 0 < max(row.score for row in imported) <= MAX_NORMALIZED_SCORE:
        message = (
            f"{imported[0].location}: all of {agent}'s scores are at most {MAX_NORMALIZED_SCORE}, "
            "so they look normalised. Give returns, or name the column normalized_score if it "
            "has returns divided by the expert's."
        )
        if any(row.domain not in _LOW_RETURN_DOMAINS for row in imported):
            raise InputError(message)
        warnings.warn(message, stacklevel=2)


def _check_task_sets(rows: list[ScoreRow]) -> None:
    """Raises `InputError` if imported rows put the tasks of different suites under a protocol."""
    task_sets = map(names.get_suite_tasks, reversed(SUITES))  # A task's first suite has priority.
    peers_by_task = {task: tasks for tasks in task_sets for task in tasks}
    first_tasks: dict[str, str] = {}
    for row in rows:
        if not row.code and row.task in names.KNOWN_TASKS:
            first_task = first_tasks.setdefault(row.protocol, row.task)
            suite_tasks = names.get_suite_tasks(row.protocol)
            if row.task not in (suite_tasks or peers_by_task[first_task]):
                context = f"under {row.protocol}" if suite_tasks else f"with {first_task}"
                raise InputError(
                    f"{row.location}: {row.task} is not ranked {context}. "
                    "Name each score's protocol in a protocol column, or select with --tasks."
                )
