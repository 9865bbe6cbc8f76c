"""`urlb video`: validates the options, and has a worker record the video."""

from pathlib import Path

from urlb.benchmark.config.messages import VideoRequest
from urlb.benchmark.config.options import VideoOptions
from urlb.benchmark.operations.experiment import get_snapshot_protocol
from urlb.benchmark.storage import snapshots
from urlb.benchmark.worker_client import WorkerClient, WorkerConfig


def record_video(options: VideoOptions) -> Path:
    options.validate()
    path = options.snapshot
    snapshot = snapshots.find_latest(path) if path.is_dir() else path
    protocol = get_snapshot_protocol(snapshot, snapshots.load(snapshot)[0], options.protocol)
    output_path = options.out or snapshot.with_suffix(".mp4")
    with WorkerClient(WorkerConfig(needs_opengl=True)) as worker:
        worker.call(VideoRequest(options, protocol, snapshot, output_path))
    return output_path
