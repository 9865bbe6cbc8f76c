"""Score rows from the records in protocols' directories."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from urlb.benchmark.config.run import METRICS
from urlb.benchmark.scores.planned_runs import load_planned_runs
from urlb.benchmark.scores.table import BASELINE, MISSING, ScoreRow, get_protocol_group
from urlb.benchmark.storage import records
from urlb.benchmark.storage.code_versions import AgentVersions, CodeVersions

_PRETRAINING_PREFIX = "pretrain_"


def has_runs(protocol_directory: Path) -> bool:
    """Whether a run has a record or, before that, has logged metrics."""
    return records.has_any(protocol_directory) or any(
        protocol_directory.glob(f"runs/*/*/*/seed*/{METRICS}")
    )


def read_records(directories_by_source: Mapping[str, list[Path]]) -> list[ScoreRow]:
    """Returns the recorded and planned runs. A source's directories share one parent."""
    rows = []
    all_records: dict[Path, records.Record] = {}
    for source, directories in directories_by_source.items():
        # Plans are read first, so a run that finishes meanwhile is in at least one of the two.
        planned = {p: r for d in directories for p, r in load_planned_runs(d).items()}
        recorded = {
            path: record
            for directory in directories
            for path, record in records.load_all(directory).items()
            if record.stage == "finetune"
        }
        records.require_distinct(recorded)
        all_records |= recorded
        runs = planned | recorded
        versions = CodeVersions.load(directories[0].resolve().parent)
        if source == BASELINE:  # Shipped runs are current only at the installed version.
            versions.agents = {r.agent.base: AgentVersions("", {}, {}) for r in runs.values()}
        current, latest = versions.find_current(runs), versions.find_latest(runs)
        recorded_versions = {(r.agent.name, r.code) for r in recorded.values()}
        # An agent may change the backbone in one domain only, which makes all of its runs open.
        open_entries = {_get_entry(r) for r in runs.values() if r.track == "open"}
        for path, record in runs.items():
            if path in latest or (record.agent.name, record.code) in recorded_versions:
                status = record.result.status if path in recorded else MISSING
                row = _make_row(path, record, source, status, path in current)
                track = "open" if _get_entry(record) in open_entries else row.track
                rows.append(row._replace(track=track, is_latest=path in latest))
    records.require_comparable(all_records)
    return rows


def read_pretraining_runs(directories_by_source: Mapping[str, list[Path]]) -> Iterator[ScoreRow]:
    """Yields the pretraining runs that have logged metrics. One without a record is missing."""
    for source, directories in directories_by_source.items():
        pattern = f"runs/*/*/{_PRETRAINING_PREFIX}*/seed*/{METRICS}"
        paths = sorted(path.parent for directory in directories for path in directory.glob(pattern))
        recorded = {path: record for path in paths if (record := records.load_if_valid(path))}
        versions = CodeVersions.load(directories[0].resolve().parent)
        current = versions.find_current(recorded)
        for path in paths:
            if record := recorded.get(path):
                row = _make_row(path, record, source, record.result.status, path in current)
            elif re.fullmatch(r"seed[0-9]+", path.name):
                row = _make_unrecorded_row(path, source, versions)
            else:
                continue
            yield row._replace(task=path.parent.name, stage="pretrain")


def _make_unrecorded_row(path: Path, source: str, versions: CodeVersions) -> ScoreRow:
    protocol, _, agent, code, task, seed = path.absolute().parts[-6:]
    return ScoreRow(
        agent=agent,
        seed=int(seed.removeprefix("seed")),
        protocol=protocol,
        domain=task.removeprefix(_PRETRAINING_PREFIX),
        status=MISSING,
        source=source,
        code=code,
        version="" if versions.is_latest(agent.partition("+")[0], code) else code,
        metrics_path=path / METRICS,
    )


def _get_entry(record: records.Record) -> tuple[str, str, str]:
    return record.protocol.name, record.agent.name, record.code


def _make_row(
    path: Path, record: records.Record, source: str, status: str, is_current: bool
) -> ScoreRow:
    score = math.nan if record.result.score is None else record.result.score
    fields = record.protocol.fields
    start_frame = fields.get("finetune_from") or fields["pretrain_frames"]
    return ScoreRow(
        agent=record.agent.name,
        task=record.task,
        seed=record.seed,
        score=score,
        normalized_score=score / record.expert_score,
        protocol=record.protocol.name,
        domain=record.domain,
        track=record.track,
        status=status,
        source=source,
        code=record.code,
        version="" if is_current else record.code,
        location=str(path),
        expert_score=record.expert_score,
        metrics_path=path / METRICS,
        start_frame=start_frame if record.result.start_sha256 else 0,
        protocol_group=get_protocol_group(record.protocol.base, fields),
    )
