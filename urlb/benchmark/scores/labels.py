"""`--label NAME=TEXT`: agents' names in tables and plots."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from urlb.benchmark.scores.names import validate_name
from urlb.benchmark.scores.table import ENTRY_COLUMNS, AgentLabels, format_agent_name
from urlb.errors import InputError, make_unknown_name_error


def parse_label_assignments(value: str | Mapping[str, str] | Iterable[str]) -> list[str]:
    """Returns NAME=TEXT strings. Either side may contain =, so only known names can split them."""
    if isinstance(value, Mapping):
        return [f"{name}={text}" for name, text in value.items()]
    assignments = [value] if isinstance(value, str) else list(value)
    for assignment in assignments:
        if not isinstance(assignment, str) or "=" not in assignment:
            raise InputError(f"--label takes NAME=TEXT, as in cic=CIC; not {assignment!r}.")
    return assignments


def resolve_labels(
    assignments: Sequence[str], tables: Iterable[pd.DataFrame], is_filtered: bool
) -> AgentLabels:
    """Matches `assignments` with the agents in `tables`, which have `ENTRY_COLUMNS`.

    An unknown NAME raises `InputError`, or only warns if a filter may have excluded that agent.
    """
    if not assignments:
        return {}
    entries = sorted({entry for t in tables for entry in t[ENTRY_COLUMNS].itertuples(False, None)})
    spellings = {name.casefold() for entry in entries for name in _list_spellings(*entry[1:])}
    texts = {}
    for assignment in assignments:
        candidates = [assignment[:index] for index, c in enumerate(assignment) if c == "="]
        if matches := [name for name in candidates if name.strip().casefold() in spellings]:
            try:
                text = validate_name("label", assignment[len(matches[-1]) + 1 :].strip())
            except ValueError as error:
                raise InputError(f"--label {matches[-1]}: {error}.") from None
            texts[matches[-1].strip().casefold()] = text
            continue
        present = dict.fromkeys(format_agent_name(*entry[1:3]) for entry in entries)
        message = f"--label: {make_unknown_name_error('agent', candidates[-1], present)}"
        if not is_filtered:
            raise InputError(message)
        warnings.warn(message, stacklevel=2)

    labels = {}
    names_by_label: dict[tuple[str, str, str], str] = {}
    for protocol, agent, version, source in entries:
        name = label = format_agent_name(agent, version)
        for spelling in _list_spellings(agent, version, source):
            if text := texts.get(spelling.casefold(), ""):
                label = format_agent_name(text, version if spelling == agent else "")
        labels[name, source] = label
        if (other := names_by_label.setdefault((protocol, source, label), name)) != name:
            raise InputError(f"--label gives both {other} and {name} the name {label!r}.")
    return labels


def _list_spellings(agent: str, version: str, source: str) -> list[str]:
    """Returns the values of NAME that select an entry, the most specific last."""
    name = format_agent_name(agent, version)
    return [agent, name, f"{name} ({source})"]
