import os
import subprocess
import sys

from urlb.benchmark.worker.compilation_cache import evict_oldest_entries

SCRIPT = """
import jax
from urlb.benchmark.worker.compilation_cache import configure_cache
configure_cache()
print(jax.jit(lambda x: x + 1)(2))
"""


def test_a_truncated_entry_is_replaced_silently_and_no_lock_is_taken(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "_CACHE_" not in k}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def run_script():
        command = [sys.executable, "-c", SCRIPT]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.stdout == "3\n" and "Warning" not in result.stderr

    run_script()
    [entry] = (tmp_path / "urlb-jax/xla").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    run_script()
    assert entry.stat().st_size > 100


def test_eviction_keeps_the_most_recently_read_entries_that_fit(tmp_path):
    for name, access_time in {"a": 3, "b": 1, "c": 2}.items():
        (tmp_path / f"{name}-cache").write_bytes(bytes(10))
        os.utime(tmp_path / f"{name}-cache", (access_time, 0))
    evict_oldest_entries(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache"]
