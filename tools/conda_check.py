"""Build the conda recipe once, and run that one package beside cuDNN 7.6.5, 8.9 and 9.

    python -m tools.conda_check

Everything comes from conda-forge, rattler-build included. The package is left in output/noarch.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "output"
RELEASES = ("7.6.5", "8.9", "9")


def create(prefix: Path, specs: list[str], channels: list[str]) -> None:
    async def solve_and_install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(channels, specs, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(solve_and_install())


def check(prefix: Path, release: str) -> None:
    create(prefix, ["cudnn-ffi", f"cudnn={release}"], [OUTPUT.as_uri(), "conda-forge"])
    # The environment is not activated, and nothing points to its libraries.
    hints = ("CUDNN_FFI_LIBRARY", "LD_LIBRARY_PATH", "CONDA_PREFIX", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if name not in hints}
    command = prefix / "bin" / "cudnn-ffi"
    info = json.loads(subprocess.check_output([command, "info", "--json"], env=env))
    found = f"{info['version']}."
    if not (found.startswith(f"{release}.") and Path(info["path"]).is_relative_to(prefix)):
        sys.exit(f"Beside cudnn {release}, the package loaded {info['version']} at {info['path']}")
    for name in ("doctor", "check"):
        subprocess.run([command, name], env=env, check=True)
    print(f"cudnn={release}: cudnn-ffi info reports {info['version']}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        create(scratch / "builder", ["rattler-build"], ["conda-forge"])
        build = [scratch / "builder/bin/rattler-build", "build", "--channel", "conda-forge"]
        subprocess.run([*build, "--recipe", ROOT / "recipe", "--output-dir", OUTPUT], check=True)
        for release in RELEASES:
            check(scratch / f"cudnn-{release}", release)


if __name__ == "__main__":
    main()
