"""`urlb compare`: pairs two inputs' protocols, tasks and agents, and tests each difference."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from urlb.benchmark.config.selection import format_task_set
from urlb.benchmark.scores import statistics
from urlb.benchmark.scores.comparison_inputs import (
    AgentSummary,
    ComparisonInput,
    load_comparison_inputs,
)
from urlb.benchmark.scores.filters import ScoreFilter, match_agents
from urlb.benchmark.scores.load import ScoreInput
from urlb.benchmark.scores.statistics import MIN_INTERVAL_SEEDS, NO_INTERVAL, Interval
from urlb.benchmark.scores.table import AgentLabels, list_agent_names
from urlb.errors import InputError

COLUMNS = [
    *("protocol_a", "protocol_b", "agent_a", "agent_b"),
    *("measure", "a", "b", "change", "low", "high"),
]


@dataclass(frozen=True)
class Delta:
    a: AgentSummary
    b: AgentSummary
    names: tuple[str, str]
    """The names of A and B in messages."""
    iqm_interval: Interval = NO_INTERVAL
    probability: float = math.nan
    """The probability that a run of B beats a run of A."""
    probability_interval: Interval = NO_INTERVAL

    @property
    def iqm(self) -> float:
        return self.b.iqm - self.a.iqm

    def describe_regression(self, tolerance: float) -> str | None:
        """Without an interval, any decrease beyond `tolerance` is a regression."""
        if math.isnan(self.b.iqm):
            return f"{self.names[1]} has failed or missing runs."
        if math.isnan(self.a.iqm):
            return f"{self.names[0]} has failed or missing runs, so B cannot be judged against it."
        upper_bound = self.iqm if math.isnan(self.iqm_interval[1]) else self.iqm_interval[1]
        if upper_bound < -tolerance - 1e-9:
            return f"{self.names[1]} is behind {self.names[0]} by {-self.iqm:.3f} in IQM."
        return None

    def list_measures(self) -> Iterator[tuple[str, float, float, float, float, float]]:
        """Yields each measure's name, its values for A and B, the change, and its interval."""
        a, b, probability = self.a, self.b, self.probability
        yield "rank", a.rank, b.rank, b.rank - a.rank, *NO_INTERVAL
        yield "iqm", a.iqm, b.iqm, self.iqm, *self.iqm_interval
        if not math.isnan(probability):
            values = 1 - probability, probability, math.nan
            yield "probability_of_improvement", *values, *self.probability_interval
        for name, (old, new) in self.get_mean_pairs().items():
            yield name, old, new, new - old, *NO_INTERVAL

    def get_mean_pairs(self) -> dict[str, tuple[float, float]]:
        """Returns the mean normalised scores of the domains and tasks that both agents have."""
        old, new = (agent.domain_means | agent.task_means for agent in (self.a, self.b))
        pairs = {name: (old[name], new.get(name, math.nan)) for name in old}
        return {name: pair for name, pair in pairs.items() if not math.isnan(sum(pair))}

    def format_verdict(self) -> str:
        for summary, name in zip((self.a, self.b), self.names, strict=True):
            if math.isnan(summary.iqm):
                return f"Not tested: {name} has failed or missing runs."
        better, worse = self.names if self.iqm < 0 else reversed(self.names)
        difference = f"{better} is ahead of {worse} by {abs(self.iqm):.3f} in IQM"
        if self.iqm == 0:
            difference = f"{worse} and {better} have the same IQM"
        low, high = self.iqm_interval
        if not (self.a.matrix and self.b.matrix):
            return f"Not tested: {difference}, but a leaderboard gives no interval."
        if math.isnan(low):
            status = "Provisional" if 1 in (self.a.seeds, self.b.seeds) else "Not tested"
            return f"{status}: {difference}, but an interval needs {MIN_INTERVAL_SEEDS} seeds."
        probability = 1 - self.probability if self.iqm < 0 else self.probability
        wins = f"a run of {better} wins with probability {probability:.3f}"
        if low <= 0 <= high:
            return f"Not significant: {difference}; the interval includes 0, and {wins}."
        return f"Significant: {difference}; the interval excludes 0, and {wins}."


@dataclass(frozen=True)
class ProtocolComparison:
    protocols: tuple[str, str]
    tasks: list[str]
    deltas: list[Delta]
    notes: list[str]


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame
    """A row for each pair of agents and each measure."""
    verdicts: list[str]
    """A sentence for each pair."""
    notes: list[str]
    """What was excluded, and whether the protocols differ."""
    regressions: list[str]
    names: tuple[str, str]
    sections: list[ProtocolComparison] = field(repr=False)


def compare_scores(
    first: str | pd.DataFrame,
    second: str | pd.DataFrame,
    results: Sequence[ScoreInput],
    score_filter: ScoreFilter,
    tolerance: float,
) -> Comparison:
    if not tolerance >= 0:
        raise InputError(f"--tolerance must be 0 or more, not {tolerance}.")
    a, b = load_comparison_inputs([first, second], results, score_filter)
    if score_filter.agent and not (a.is_named_agent or b.is_named_agent):
        present = [*list_agent_names(a.selected), *list_agent_names(b.selected)]
        match_agents(score_filter.agent, present)  # Raises for a name that neither input has.
    labels = score_filter.resolve_labels([a.scores, b.scores])
    sections: list[ProtocolComparison] = []
    notes: list[str] = []
    regressions: list[str] = []

    def report_excluded(
        option: str,
        items: Sequence[list[str]],
        compared: Sequence[Sequence[str]],
        format_items: Callable[[list[str]], str] = ", ".join,
    ) -> None:
        kind = f"{option.removesuffix('s')}s"
        for side, present, included in zip("AB", items, compared, strict=True):
            if excluded := format_items([item for item in present if item not in included]):
                notes.append(f"Excluded, since only {side} has these {kind}: {excluded}.")
                if side == "A":
                    regressions.append(
                        f"B lacks {kind}: {excluded}. --{option} restricts the comparison."
                    )

    all_protocols = [sorted(side.selected["protocol"].unique()) for side in (a, b)]
    protocol_pairs = _pair_protocols(a.name, b.name, *all_protocols)
    report_excluded("protocol", all_protocols, [*zip(*protocol_pairs, strict=True)])
    for protocols in protocol_pairs:
        if protocols[0] != protocols[1]:
            notes.append(
                f"Different protocols: A is {protocols[0]} and B is {protocols[1]}. "
                "A change may come from the protocol rather than the agent."
            )
        all_tasks = a.list_tasks(protocols[0]), b.list_tasks(protocols[1])
        tasks = [task for task in all_tasks[0] if task in all_tasks[1]]
        if not tasks:
            raise InputError(f"{a.name} and {b.name} have no task in common.")
        report_excluded("tasks", all_tasks, [tasks, tasks], format_task_set)

        agents = [
            side.summarize_agents(protocol, tasks, labels)
            for side, protocol in zip((a, b), protocols, strict=True)
        ]
        pairs = _pair_agents(a, b, *agents)
        current = [[agent.label for agent in side if not agent.is_superseded] for side in agents]
        report_excluded("agent", current, [[pair[i].label for pair in pairs] for i in (0, 1)])
        deltas = [compute_delta(*pair) for pair in pairs]
        regressions += filter(None, (delta.describe_regression(tolerance) for delta in deltas))
        sections.append(ProtocolComparison(protocols, tasks, deltas, notes.copy()))
        notes.clear()
    rows = [
        (*section.protocols, delta.a.label, delta.b.label, *measure)
        for section in sections
        for delta in section.deltas
        for measure in delta.list_measures()
    ]
    return Comparison(
        table=pd.DataFrame(rows, columns=COLUMNS),
        verdicts=[delta.format_verdict() for section in sections for delta in section.deltas],
        notes=[note for section in sections for note in section.notes],
        regressions=regressions,
        names=(_name_input(a, labels), _name_input(b, labels)),
        sections=sections,
    )


def compute_delta(a: AgentSummary, b: AgentSummary) -> Delta:
    same_label = a.label.casefold() == b.label.casefold()
    names = (f"{a.label} in A", f"{b.label} in B") if same_label else (a.label, b.label)
    if not (a.matrix and b.matrix and a.matrix.is_complete and b.matrix.is_complete):
        return Delta(a, b, names)
    arguments = a.matrix.values, b.matrix.values, a.matrix.domains
    iqm_interval = statistics.compute_iqm_change_interval(*arguments)
    return Delta(a, b, names, iqm_interval, *statistics.compute_improvement_probability(*arguments))


def _name_input(side: ComparisonInput, labels: AgentLabels) -> str:
    if not (side.is_named_agent and labels):
        return side.name
    return ", ".join(dict.fromkeys(list_agent_names(side.selected, labels)))


def _pair_protocols(
    name_a: str, name_b: str, old: list[str], new: list[str]
) -> list[tuple[str, str]]:
    if shared := [(name, name) for name in old if name in new]:
        return shared
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    raise InputError(
        f"{name_a} has {', '.join(old)} and {name_b} has {', '.join(new)}. "
        "To compare across protocols, give one protocol's directory for each."
    )


def _pair_agents(
    a: ComparisonInput, b: ComparisonInput, old: list[AgentSummary], new: list[AgentSummary]
) -> list[tuple[AgentSummary, AgentSummary]]:
    """Pairs by name or, if no name is shared, an input's only agent with each of the other's."""
    is_named = a.is_named_agent or b.is_named_agent
    if not is_named:
        old, new = ([s for s in side if not s.is_superseded] or side for side in (old, new))
    by_name = {summary.name.casefold(): summary for summary in new}
    pairs = [(s, by_name[s.name.casefold()]) for s in old if s.name.casefold() in by_name]
    if is_named or (not pairs and 1 in (len(old), len(new))):
        return [(first, second) for first in old for second in new]
    if not pairs:
        raise InputError(
            f"{a.name} and {b.name} have no agent in common. To compare two agents, name them "
            f"and give their files: urlb compare {old[0].name} {new[0].name} --results PATH ..."
        )
    return pairs
