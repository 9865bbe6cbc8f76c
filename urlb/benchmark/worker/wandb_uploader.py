"""The worker's side of `--wandb`: uploads the runs' files as they change."""

import csv
import dataclasses
import os
import sys
import threading
import uuid
from pathlib import Path
from typing import Any

from urlb.benchmark.config.messages import StartUploadRequest
from urlb.benchmark.config.run import METRICS, RunSpec
from urlb.benchmark.storage import files, records

POLL_SECONDS = 5
MAX_FAILURES = 5
UPLOAD_MARKER_FILENAME = "wandb.txt"
"""In a run's directory: the destinations that have the finished run."""
RUN_ID_FILENAME = ".wandb_id"
"""In an unfinished run's directory, so that a later command resumes the same wandb run."""


class Uploader(threading.Thread):
    def __init__(self, request: StartUploadRequest) -> None:
        super().__init__(daemon=True)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_QUIET", "true")
        self._request, self._failure_count = request, 0
        self._training_ended = threading.Event()
        self._runs = [RunUploader(run, request.project, False) for run in request.pending]
        self._runs += [RunUploader(run, request.project, True) for run in request.finished]

    def run(self) -> None:
        is_last_poll = False
        while not is_last_poll:
            is_last_poll = self._training_ended.wait(POLL_SECONDS)
            for run in self._runs:
                try:
                    if not run.is_done and self._failure_count < MAX_FAILURES:
                        run.poll()
                except Exception as error:
                    run.is_done = True
                    self._report_failure(error)

    def finish(self, leaderboard_rows: list[dict[str, Any]]) -> bool:
        """Returns whether everything was uploaded."""
        self._training_ended.set()
        self.join()
        try:
            import wandb

            if leaderboard_rows and self._failure_count < MAX_FAILURES:
                self._upload_leaderboard(leaderboard_rows)
            wandb.teardown()
        except Exception as error:
            self._report_failure(error)
        return not self._failure_count

    def _upload_leaderboard(self, rows: list[dict[str, Any]]) -> None:
        import wandb

        protocol, request = rows[0]["protocol"], self._request
        names = f"leaderboard {protocol}", "leaderboard", "leaderboard"
        config = {"protocol": {"name": protocol}}
        wandb_run = _start_run(request.project, request.output_directory, *names, config)
        wandb_run.log({"leaderboard": wandb.Table([*rows[0]], [[*row.values()] for row in rows])})
        wandb_run.finish()

    def _report_failure(self, error: Exception) -> None:
        self._failure_count += 1
        print(f"wandb failed, and training continues: {error}", file=sys.stderr, flush=True)


class RunUploader:
    """Uploads one run, from its first metrics to its record."""

    def __init__(self, run: RunSpec, project: str, is_finished: bool) -> None:
        self._run, self._project = run, project
        target = (os.environ.get(f"WANDB_{name}", "") for name in ("MODE", "BASE_URL", "ENTITY"))
        self._destination = ",".join([project, *target])
        self._wandb_run: Any = None
        self._row_count = self._first_step = 0
        # A pending run's existing files are from an earlier attempt.
        stale_files = () if is_finished else (METRICS, records.NAME)
        self._mtimes = {name: self._get_mtime(name) for name in stale_files}
        self.is_done = is_finished and self._destination in self._read_destinations()

    def poll(self) -> None:
        run = self._run
        has_record, has_metrics = self._has_changed(records.NAME), self._has_changed(METRICS)
        if self._wandb_run is None and (has_record or has_metrics):
            config = {
                "agent": dataclasses.asdict(run.agent_config),
                "protocol": dataclasses.asdict(run.protocol_config),
                **{"stage": run.stage, "task": run.task_label, "seed": run.seed},
                **{"track": run.agent_spec.track, "code": run.agent_spec.code_version},
            }
            names = run.label, run.agent_config.name, run.task_label
            run_id = self._get_run_id()
            self._wandb_run = _start_run(
                self._project, run.output_directory, *names, config, run_id
            )
            self._first_step = self._wandb_run.step  # Above 0 if the run was resumed
        if has_metrics:
            with (run.directory / METRICS).open() as file:
                rows = list(csv.DictReader(file))
            for row in rows[self._row_count :]:
                values = {name: float(text) for name, text in row.items() if text}
                if int(row["frame"]) >= self._first_step:
                    self._wandb_run.log(values, step=int(row["frame"]))
            self._row_count = max(len(rows), self._row_count)
        if has_record:
            self._upload_record(records.load(run.directory))

    def _upload_record(self, record: records.Record) -> None:
        result = record.result
        summary = {"status": result.status, "score": result.score, "error": result.error}
        if result.score is not None:
            summary["normalized_score"] = result.score / record.expert_score
        self._wandb_run.summary.update({k: v for k, v in summary.items() if v is not None})
        self._wandb_run.config.update({"versions": record.versions, "hardware": record.hardware})
        self._wandb_run.finish(exit_code=int(not record.done))
        if record.done:
            lines = "\n".join([*self._read_destinations(), self._destination, ""])
            files.write_atomic(self._run.directory / UPLOAD_MARKER_FILENAME, lines.encode())
        if not result.resumable:
            (self._run.directory / RUN_ID_FILENAME).unlink(missing_ok=True)
        self.is_done = True

    def _get_run_id(self) -> str:
        path = self._run.directory / RUN_ID_FILENAME
        if not path.exists():
            path.write_text(uuid.uuid4().hex)
        return path.read_text()

    def _read_destinations(self) -> list[str]:
        path = self._run.directory / UPLOAD_MARKER_FILENAME
        return path.read_text().splitlines() if path.exists() else []

    def _get_mtime(self, name: str) -> int | None:
        path = self._run.directory / name
        return path.stat().st_mtime_ns if path.exists() else None

    def _has_changed(self, name: str) -> bool:
        previous, self._mtimes[name] = self._mtimes.get(name), self._get_mtime(name)
        return self._mtimes[name] not in (previous, None)


def _start_run(
    project: str,
    directory: Path,
    name: str,
    group: str,
    job_type: str,
    config: dict[str, Any],
    run_id: str | None = None,
) -> Any:
    import wandb

    # This process trains nothing, so its console, code and system metrics would mislead.
    settings = wandb.Settings(
        console="off", save_code=False, disable_git=True, x_disable_stats=True, x_disable_meta=True
    )
    return wandb.init(
        project=project,
        dir=directory,
        name=name[:128],
        group=group[:128],
        job_type=job_type[:64],
        config=config,
        settings=settings,
        id=run_id,
        resume="allow" if run_id else None,
        reinit="create_new",
    )
