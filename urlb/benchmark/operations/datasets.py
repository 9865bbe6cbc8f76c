"""Gives each zero-shot run its dataset: the one in `--dataset`, or one that `rnd` collects."""

import dataclasses
import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from urlb.benchmark.config import overrides
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.protocol import ZeroShotProtocol
from urlb.benchmark.config.run import DatasetIdentity, RunSpec
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scheduling.planner import Plan
from urlb.benchmark.scores.load import IGNORE_FILENAME
from urlb.benchmark.storage import episodes, files, records, snapshots
from urlb.benchmark.storage.dataset_index import DatasetIndex, EpisodeDirectory
from urlb.errors import InputError

DIRECTORY = "datasets"
"""In the output directory."""
COLLECTION_SEED = 0
"""All seeds train on one dataset, as they do in papers."""
Collector = Callable[[TrainOptions], None]


def add_datasets_to_plan(
    plan: Plan, options: TrainOptions, collect_episodes: Collector, collection_agent: str = "rnd"
) -> None:
    """Sets the dataset of the pending runs. Raises `InputError` if a row would mix datasets."""
    runs = [run for run in (*plan.finished.values(), *plan.pending.values()) if run.dataset_steps]
    stored = _load_stored_datasets(runs)
    for run in runs:
        _require_same_name(run, stored[_get_row_key(run)])
    if options.dataset:
        index = DatasetIndex(options.dataset)
        sources = [index.find(_get_dataset_name(run), run.domain.name, run.seed) for run in runs]
    else:  # Finished runs need no data, which may have been deleted.
        runs = [run for run in runs if run.directory in plan.pending]
        sources = _collect_datasets(runs, options, collect_episodes, collection_agent)
        if options.dry_run:
            return
    compute_digest = functools.cache(_compute_digest)
    for run, source in zip(runs, sources, strict=True):
        digest = compute_digest(source.path, run.domain.name, run.protocol.get_dataset_episodes())
        dataset = DatasetIdentity(source.name, digest, source.seed)
        run = dataclasses.replace(run, dataset=dataset, dataset_directory=source.path)
        _require_same_digest(run, dataset, stored[_get_row_key(run)])
        if run.directory in plan.pending:
            plan.pending[run.directory] = run
            if (path := run.initial_snapshot) and not run.awaits_pretraining:
                snapshots.check_dataset(path, snapshots.read_metadata(path), run)


def _get_dataset_name(run: RunSpec) -> str:
    assert isinstance(run.protocol, ZeroShotProtocol)
    return run.agent_spec.dataset_name or run.protocol.collection


def _collect_datasets(
    runs: list[RunSpec], options: TrainOptions, collect_episodes: Collector, agent: str
) -> list[EpisodeDirectory]:
    """Returns each run's directory, once it has enough episodes."""
    root, sources = options.out.absolute() / DIRECTORY, []
    missing_domains = defaultdict[tuple[Path, str, int], set[str]](set)
    count_episodes = functools.cache(lambda path: len(episodes.list_episode_paths(path)))
    for run in runs:
        name, domain = _get_dataset_name(run), run.domain.name
        protocol = SUITES[name].protocol
        frames = max(protocol.pretrain_frames, run.dataset_steps)
        directory = root / overrides.derive_name(name, vars(protocol), {"pretrain_frames": frames})
        path = directory / domain / agent / f"seed{COLLECTION_SEED}" / episodes.BUFFER
        sources.append(EpisodeDirectory(path, name, domain, None))
        if count_episodes(path) < run.protocol.get_dataset_episodes():
            missing_domains[directory, name, frames].add(domain)
    for (directory, name, frames), domains in missing_domains.items():
        print(f"First {agent} collects the dataset, with --out {directory}.", file=sys.stderr)
        if not options.dry_run:
            files.require_writable(root)
            (root / IGNORE_FILENAME).touch()
        collection = TrainOptions(
            [agent],
            name,
            sorted(domains),
            [COLLECTION_SEED],
            options.jobs,
            out=directory,
            set={"pretrain_frames": frames},
            dry_run=options.dry_run,
            checkpoint_seconds=options.checkpoint_seconds,
            deterministic=options.deterministic,
            on=options.on,
            address=options.address,
            slurm=options.slurm,
            export_episodes=directory,
        )
        try:
            collect_episodes(collection)
        except InputError as error:
            hint = f"\nTo collect it anew, delete {directory}." if directory.exists() else ""
            raise InputError(f"The dataset could not be collected. {error}{hint}") from None
    return sources


def _compute_digest(directory: Path, domain: str, episode_count: int) -> str:
    dataset = episodes.EpisodeDataset(directory, domain, episode_count)
    if len(dataset) < episode_count:
        raise InputError(
            f"{directory} has {len(dataset):,} episodes, and the protocol trains on "
            f"{episode_count:,}. To use those, add --set dataset_episodes={len(dataset)}."
        )
    return dataset.compute_digest()


def _get_row_key(run: RunSpec) -> Path:
    """Returns the directory of the runs of one protocol, agent and version."""
    return run.directory.parents[1]


def _load_stored_datasets(runs: list[RunSpec]) -> dict[Path, dict[Path, records.Record]]:
    """Returns the records of finished runs by row key, and then by directory."""
    return {
        key: {
            path.parent: record
            for path in key.glob(f"*/*/{records.NAME}")
            if (record := records.load_if_valid(path.parent)) and record.done
        }
        for key in set(map(_get_row_key, runs))
    }


def _require_same_name(run: RunSpec, stored: dict[Path, records.Record]) -> None:
    """Only `--name` can give two datasets one row."""
    for directory, record in stored.items():
        if record.dataset and record.dataset.name != _get_dataset_name(run):
            raise InputError(
                f"The name {record.agent.name!r} already stands for the dataset "
                f"{record.dataset.name} in {directory}. Choose another --name or --out."
            )


def _require_same_digest(
    run: RunSpec, dataset: DatasetIdentity, stored: dict[Path, records.Record]
) -> None:
    for directory, record in stored.items():
        if record.domain != run.domain.name or not record.dataset or record.dataset == dataset:
            continue
        seeds = {record.dataset.seed, dataset.seed}
        if record.seed == run.seed or None in seeds or len(seeds) == 1:
            alternative = ", or rename that dataset" if run.agent_spec.dataset_name else ""
            raise InputError(
                f"{run.dataset_directory} has other episodes than the dataset {dataset.name} that "
                f"{directory} used. Give another --out{alternative}."
            )
