"""Run a sample of each family's GPU tests under compute-sanitizer, which must be on PATH.

python -m tools.memcheck
"""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
FAMILIES = [
    "conv",
    "transform",
    "batch_norm",
    "classic_[!t]*",
    "rnn",
    "ctc",
    "matmul",
    "norms",
    "attention",
    "graph",
]
SAMPLE = 12
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
# cuDNN provokes API errors itself, to find out what the driver can do.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]


def check(path: Path) -> bool:
    listing = subprocess.check_output([*PYTEST, "--collect-only", path], cwd=ROOT, text=True)
    tests = [line for line in listing.splitlines() if "::" in line]
    sample = random.Random(0).sample(tests, min(SAMPLE, len(tests)))
    result = subprocess.run(
        [*SANITIZER, *PYTEST, *sample], cwd=ROOT, capture_output=True, text=True
    )
    lines = (result.stdout + result.stderr).splitlines()
    print(path.name, *lines[:40] if result.returncode else (), *lines[-2:], sep="\n  ", flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    paths = [path for name in FAMILIES for path in ROOT.glob(f"tests/gpu/test_{name}.py")]
    with ThreadPoolExecutor() as pool:
        sys.exit(not all(list(pool.map(check, paths))))
