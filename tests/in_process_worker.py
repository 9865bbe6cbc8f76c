"""A worker on a thread of the test process, which saves a command seconds of imports."""

import os
import sys
import threading

from tests import DATA
from urlb.benchmark.training import loader
from urlb.benchmark.worker.server import WorkerServer


class WorkerThread(threading.Thread):
    """The real server behind the real connection, with the methods of `subprocess.Popen`."""

    def __init__(self, connection):
        super().__init__(daemon=True)
        self._connection = connection
        self.start()

    def run(self):
        with self._connection:
            WorkerServer(self._connection, exit_process=lambda code: None).serve()

    def poll(self):
        return None if self.is_alive() else 0

    def wait(self, timeout=None):
        self.join(timeout)
        return 0

    def kill(self):
        """The server returns by itself once its connection is closed."""


def unload_user_code(directory):
    """Forgets the modules under `directory` or tests/data, as the exit of a worker process does."""
    prefixes = f"{directory}{os.sep}", f"{DATA}{os.sep}"

    def is_inside(path):
        return isinstance(path, str) and f"{path}{os.sep}".startswith(prefixes)

    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        if is_inside(attributes.get("__file__")) and not name.startswith("tests."):
            del sys.modules[name]
    sys.path[:] = [path for path in sys.path if not is_inside(path)]
    sys.meta_path[:] = [f for f in sys.meta_path if not is_inside(getattr(f, "path", None))]
    loader.clear_caches()
