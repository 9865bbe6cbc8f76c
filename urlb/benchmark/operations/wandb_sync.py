"""The command's side of `--wandb`. A failure of the uploader never affects training."""

import contextlib
import re
from typing import Self

import pandas as pd
from rich.console import Console

from urlb.benchmark.config.messages import FinishUploadRequest, StartUploadRequest
from urlb.benchmark.worker_client import WorkerClient, WorkerCrashError
from urlb.errors import InputError, require_extra

BASE_TIMEOUT_SECONDS = 120
TIMEOUT_SECONDS_PER_RUN = 10


def validate_project(project: str) -> None:
    if not re.fullmatch(r"[^/\\#?%:\s][^/\\#?%:]{0,127}", project):
        raise InputError(
            f"--wandb {project!r} must be a project name: up to 128 characters, and none of "
            "/\\#?%:. WANDB_ENTITY selects the team."
        )
    require_extra("--wandb", "wandb", "wandb")


class WandbSync:
    def __init__(self, request: StartUploadRequest) -> None:
        run_count = len(request.finished) + len(request.pending)
        self._timeout_seconds = BASE_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_RUN * run_count
        self._worker, self._has_started = WorkerClient(), False
        with contextlib.suppress(InputError, WorkerCrashError):
            self._worker.call(request)
            self._has_started = True

    def finish(self, leaderboard: pd.DataFrame, console: Console) -> None:
        console.print("Waiting for wandb. Ctrl-C loses no result.")
        rows = leaderboard.astype(object).where(leaderboard.notna(), None).to_dict("records")
        with contextlib.suppress(InputError, WorkerCrashError, TimeoutError):
            self._worker.send(FinishUploadRequest(rows))
            if self._has_started and self._worker.wait_for_result(self._timeout_seconds):
                return
        console.print(
            "wandb did not receive everything. Every result is on disk, and the same command "
            "uploads what is missing.",
            style="yellow",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.close()
