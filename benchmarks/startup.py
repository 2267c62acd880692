"""Time importing the package, beyond NumPy's own import, and the first load()."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 9
CHILD = """
import time, timeit
import numpy
start = time.perf_counter()
import cudnn_ffi
imported = time.perf_counter()
library = cudnn_ffi.load()
loaded = time.perf_counter()
again = min(timeit.repeat(cudnn_ffi.load, number=100_000, repeat=3)) / 100_000
before = time.perf_counter()
cudnn_ffi.conv
spans = imported - start, loaded - imported, time.perf_counter() - before
print(library.version, *(span * 1e3 for span in spans), again * 1e9)
"""


def measure() -> dict:
    """Medians over fresh processes. The first writes bytecode, as pip would, and is left out."""
    command, checkout = [sys.executable, "-c", CHILD], Path(__file__).parent.parent
    with tempfile.TemporaryDirectory() as bytecode:
        env = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [
            subprocess.check_output(command, text=True, cwd=checkout, env=env)
            for _ in range(RUNS + 1)
        ]
    versions, *columns = zip(*(run.split() for run in runs[1:]), strict=True)
    medians = [round(statistics.median(map(float, column)), 1) for column in columns]
    names = ("import_ms", "first_load_ms", "operations_ms", "later_load_ns")
    return {"cudnn": versions[0], **dict(zip(names, medians, strict=True))}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
