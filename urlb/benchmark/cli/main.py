"""The `urlb` command."""

import io
import signal
import sys
import warnings
from collections.abc import Sequence

import tyro

from urlb.benchmark.cli import commands, reading
from urlb.benchmark.cli.exit_codes import BAD_INPUT, FAILED, INTERRUPTED
from urlb.benchmark.terminal import escape_control_characters
from urlb.benchmark.worker_client import WorkerCrashError
from urlb.errors import InputError


def main(args: Sequence[str] | None = None) -> int:
    command = tyro.cli(
        commands.Bench
        | commands.Pretrain
        | commands.Finetune
        | commands.Status
        | reading.Leaderboard
        | reading.Compare
        | reading.Report
        | commands.Video
        | commands.Check
        | commands.Perf
        | commands.List,
        args=args,
        prog="urlb",
        description="The Unsupervised Reinforcement Learning Benchmark in JAX.",
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # As in every file that is written
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_error(f"Note: {message}")
            return command.run()
    except InputError as error:
        _print_error(f"Error: {error}")
        return BAD_INPUT
    except (OSError, WorkerCrashError) as error:
        _print_error(f"Error: {error}")
        return FAILED
    except KeyboardInterrupt:
        _print_error("Stopped. The same command resumes from here.")
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)


def _print_error(message: str) -> None:
    print(*map(escape_control_characters, message.split("\n")), sep="\n", file=sys.stderr)
