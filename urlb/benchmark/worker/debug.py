"""Answers requests and trains runs on the calling thread, for `--debug`."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax

from urlb.benchmark.config.messages import Request
from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage import agent_classes, sources
from urlb.benchmark.training import importing, loader
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.benchmark.training.trainer import Callbacks, Trainer
from urlb.benchmark.worker import compilation_cache, handlers


class DebugWorker:
    """Has the methods of `WorkerClient` that resolve options and plan runs."""

    def call[ResultT](self, request: Request[ResultT]) -> ResultT:
        return handlers.handle_request(request)

    def enable_opengl(self) -> None:
        """The first environment that renders selects this process's backend."""

    def train(self, run: RunSpec, on_metrics: Callable[[dict[str, Any]], None]) -> None:
        """Raises the run's error with its traceback. Writes no record and no checkpoint."""

        def on_progress(frames: int) -> None:
            if rows := trainer.metrics[0].rows:
                on_metrics(rows[-1])

        def dispatch_updates(steps_ahead: int) -> None:
            compiled_warmup.close()
            EnvironmentLoop.dispatch_updates(trainer.loop, steps_ahead)

        # Under JAX_DISABLE_JIT the warm-up alone would take minutes, so it stays compiled.
        with contextlib.ExitStack() as compiled_warmup:
            compiled_warmup.enter_context(jax.disable_jit(False))
            trainer = Trainer([run], 1, Callbacks(on_progress))
            trainer.loop.dispatch_updates = dispatch_updates  # type: ignore[method-assign]
            trainer.train()
        if failure := trainer.loop.pool.failures.get(0):
            raise failure.error


@contextlib.contextmanager
def open_worker(class_import_paths: Iterable[str]) -> Iterator[DebugWorker]:
    """Unloads the user's modules that it imported, so that the next call sees edits to them."""
    compilation_cache.configure_cache()
    loader.clear_caches()
    modules, paths, finders = set(sys.modules), list(sys.path), list(sys.meta_path)
    try:
        for import_path in class_import_paths:
            _restore_main_class(import_path)
        yield DebugWorker()
    finally:
        for name in sys.modules.keys() - modules:
            if sources.is_user_file(getattr(sys.modules[name], "__file__", None) or ""):
                del sys.modules[name]
        sys.path[:] = paths
        sys.meta_path[:] = [
            finder
            for finder in sys.meta_path
            if finder in finders or not isinstance(finder, importing.FrozenSourceLoader)
        ]
        loader.clear_caches()


def _restore_main_class(import_path: str) -> None:
    """Replaces a copy of a class of `__main__` by the original, which has the breakpoints."""
    location, _, name = import_path.rpartition(":")
    module = importing.import_location(location)[0] if location else None
    if hasattr(module, agent_classes.ORIGIN_ATTRIBUTE):
        setattr(module, name, getattr(sys.modules["__main__"], name))
