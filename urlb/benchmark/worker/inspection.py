"""Adds to an `AgentSpec` what only tracing shows: its track and its inputs besides source code."""

import dataclasses
import importlib.metadata
import os
from collections.abc import Mapping
from pathlib import Path

import jax

from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import AgentInputs, AgentSpec
from urlb.benchmark.storage import components, fingerprints, sources
from urlb.benchmark.training import loader
from urlb.benchmark.worker import data_files, tracing, track
from urlb.tasks import Domain


def inspect_agent(spec: AgentSpec, protocols: Mapping[Domain, Protocol]) -> AgentSpec:
    agent = loader.instantiate(spec)
    source_files = [file for file in spec.digests if Path(file).is_absolute()]
    import_time_files = data_files.list_data_files(source_files)
    spec = dataclasses.replace(spec, open_reasons=track.list_open_reasons(agent, protocols))
    if not source_files:  # A built-in agent has no inputs but its source.
        return spec

    traces, environment = {}, _describe_environment(spec)
    for domain in sorted(protocols, key=lambda domain: -domain.obs_dim):
        for stage, config in spec.configs.items():
            if trace := tracing.hash_stage(agent, protocols[domain], domain, stage):
                key = environment, config.fields, protocols[domain], domain, stage
                traces[sources.compute_hash(key)] = trace
        # Other domains are traced only if its methods read files, which may differ by domain.
        if data_files.list_data_files(source_files) == import_time_files:
            break
    paths = sorted(data_files.list_data_files(source_files) - set(source_files))
    digests = {path: fingerprints.compute_file_digest(Path(path)) for path in paths}
    directory = fingerprints.get_module_directory(spec)
    files = {os.path.relpath(path, directory): digest for path, digest in digests.items()}
    return dataclasses.replace(
        spec, digests=spec.digests | digests, inputs=AgentInputs(files, traces)
    )


def _describe_environment(spec: AgentSpec) -> object:
    """Returns all that may change a trace without changing what the agent computes."""
    dependencies = [name for name in spec.digests if not Path(name).is_absolute()]
    return (
        components.compute_fingerprints([*dependencies, components.LOOP]),
        sources.compute_digest(Path(tracing.__file__).read_bytes()),
        [importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy")],
        jax.default_backend(),
        jax.config.values["jax_default_matmul_precision"],
    )
