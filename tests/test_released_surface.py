"""A program written against a release keeps working: every name, parameter and default is there.

To note the surface of a new release: python -m tests.test_released_surface VERSION
"""

import contextlib
import importlib
import inspect
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi._cli import main
from cudnn_ffi._loader import catalog
from cudnn_ffi._loader.features import FEATURES
from cudnn_ffi._planning.options import Keywords
from tools.api_reference import MODULES

DATA = Path(__file__).parent / "data"


def parameters(title, function):
    """One fact for each. Later releases may add parameters, at the end and with defaults."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    for position, each in enumerate(p for p in found if p.name != "self"):
        place = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"{position}: "
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{title}({place}{stars}{each.name}{default})"


def members(name, value):
    for base in value.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in cudnn.__all__:
            yield f"{name} is a {base.__name__}"
    ours = (base for base in value.__mro__ if base.__module__.startswith("cudnn_ffi"))
    for member in {each for base in ours for each in vars(base)}:
        is_method = inspect.isroutine(getattr(value, member, None))
        is_special = is_method and re.fullmatch(
            r"__(?!init|new|reduce|post_|subclass|annotate)\w+__", member
        )
        if is_special or not member.startswith("_"):
            yield f"{name}.{member}"
            if is_method and not is_special:
                yield from parameters(f"{name}.{member}", getattr(value, member))


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return text.getvalue()


def exports():
    yield from ((name, getattr(cudnn, name)) for name in cudnn.__all__)
    for module in map(importlib.import_module, MODULES):
        prefix = module.__name__.removeprefix("cudnn_ffi.")
        yield from ((f"{prefix}.{name}", getattr(module, name)) for name in module.__all__)


def surface():
    for name, value in exports():
        yield name
        yield from parameters(name, value)
        if inspect.isclass(value):
            yield from members(name, value)
        elif hasattr(value, "plan"):
            yield f"{name}.plan"
    yield from (f"keyword {name}" for name in Keywords.__optional_keys__)
    yield from (f"feature {name}" for name in FEATURES)
    for c_name in catalog.enums():
        name = c_name.removeprefix("cudnn").removesuffix("_t")
        if hasattr(cudnn.enums, name):
            yield from (f"enums.{name}.{each}" for each in getattr(cudnn.enums, name).__members__)
    for command in re.findall(r"(?m)^    (\w+) ", help_of()):
        yield from (f"cudnn-ffi {command} {f}" for f in re.findall(r"--[\w-]+", help_of(command)))


@pytest.mark.parametrize("path", sorted(DATA.glob("surface-*.txt")), ids=lambda path: path.stem)
def test_nothing_of_a_release_is_gone(path):
    released, now = set(path.read_text().splitlines()), set(surface())
    defaults_dropped = {re.sub(r"=.*\)$", ")", fact) for fact in now}
    assert not released - now - defaults_dropped
    # What is new on a released function must not be required.
    required = (re.fullmatch(r"([\w.]+)\((\d+: )?\w+\)", fact) for fact in now - released)
    assert not [match[0] for match in required if match and match[1] in released]


def test_pickles_of_the_first_release_open():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    stored = (DATA / "pickles-0.1.0.txt").read_bytes()
    shown = subprocess.check_output([sys.executable, "-c", code], input=stored).decode()
    assert shown.startswith(
        "[TensorSpec((2, 3, 4), 'float16', layout='NHWC'), Results(y=1, mean=2), "
        "<DeviceRecord of NVIDIA H100 80GB HBM3 for cuDNN 9.19.0>, RNN(cell='gru'"
    )


if __name__ == "__main__":
    (DATA / f"surface-{sys.argv[1]}.txt").write_text("\n".join([*sorted(set(surface())), ""]))
