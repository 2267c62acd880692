import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import TensorSpec
from cudnn_ffi._calling import operation
from cudnn_ffi._cli import main
from cudnn_ffi._graph import graph as graphs
from cudnn_ffi._planning import disk_cache
from cudnn_ffi._planning.executable import Choice
from cudnn_ffi._planning.steps import Saved

CHOICE = Choice(1, [Saved("a kernel", "its job", "x" * 1000)])


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDNN_FFI_CACHE_DIR", str(tmp_path / "my plans"))
    monkeypatch.delenv("CUDNN_FFI_CACHE_LIMIT", raising=False)
    return tmp_path / "my plans"


def stored(key="key"):
    disk_cache.write(key, CHOICE)
    return disk_cache._path(key)


def test_an_entry_is_private_json_with_a_format(folder):
    path = stored()
    assert disk_cache.read("key") == (CHOICE, False) and disk_cache.read("another key") is None
    assert json.loads(path.read_text())["format"] == 1
    assert path.stat().st_mode & 0o077 == folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[:-9],
        lambda text: b"\xff" + text,
        lambda text: b"[]",
        lambda text: b"[" * 200_000,
        lambda text: text + b" " * (64 << 20),
        lambda text: text.replace(b"xxx", b"xyx"),
        lambda text: text.replace(b'"format": 1', b'"format": 2'),
        lambda text: stored("another key").read_bytes(),
    ],
)
def test_a_damaged_or_foreign_entry_is_a_miss(damage):
    path = stored()
    path.write_bytes(damage(path.read_bytes()))
    assert disk_cache.read("key") is None


def test_an_entry_that_others_may_write_is_a_miss():
    stored().chmod(0o666)
    assert disk_cache.read("key") is None


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file is in the way")
    stored()
    assert disk_cache.read("key") is None


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("CUDNN_FFI_CACHE_LIMIT", "3000")
    for age, key in enumerate("ab"):
        os.utime(stored(key), (age, age))
    disk_cache.read("a")
    stored("c")
    assert [key for key in "abc" if disk_cache.read(key)] == ["a", "c"]


def test_a_limit_of_0_turns_it_off(monkeypatch, folder):
    monkeypatch.setenv("CUDNN_FFI_CACHE_LIMIT", "0")
    stored()
    assert not folder.exists()
    monkeypatch.setenv("CUDNN_FFI_CACHE_LIMIT", "1 GB")
    with pytest.raises(ValueError, match="CUDNN_FFI_CACHE_LIMIT must be a number of bytes"):
        stored()


def write_and_read(_):
    return all(stored() and disk_cache.read("key") == (CHOICE, False) for _ in range(200))


def test_processes_never_see_half_an_entry():
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        assert all(pool.map(write_and_read, range(3)))


def test_the_command_shows_and_clears_only_entries(capsys, folder):
    stored()
    (folder / "my.plan.json").write_text("mine")
    assert main(["cache"]) == 0 and "Plans:  1" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0 and "Plans:  0" in capsys.readouterr().out
    assert [path.name for path in folder.iterdir()] == ["my.plan.json"]


def test_the_home_of_an_unknown_user(capsys, monkeypatch):
    monkeypatch.setenv("CUDNN_FFI_CACHE_DIR", "~nouser/x")
    assert main(["cache"]) == 1 and "CUDNN_FFI_CACHE_DIR" in capsys.readouterr().err
    with pytest.raises(ValueError, match="unknown user's home"):
        disk_cache.read("key")


def test_a_verdict_holds_for_its_own_choice_and_rules():
    disk_cache.write("key", CHOICE, "rules")
    assert [disk_cache.read("key", rules)[1] for rules in ("rules", "more rules")] == [True, False]
    verdict = json.loads(disk_cache._path("key").read_text())["verdict"]
    disk_cache.write("key", CHOICE._replace(route=2))
    entry = json.loads(disk_cache._path("key").read_text())
    disk_cache._path("key").write_text(json.dumps(entry | {"verdict": verdict}))
    assert disk_cache.read("key", "rules") == (CHOICE._replace(route=2), False)


def requests():
    """One for each family, all tuned."""
    x, tuned = TensorSpec((8, 8, 8, 8), "float16", layout="NHWC"), {"tune": True}
    vector, graph = TensorSpec(8, "float32"), cudnn.Graph()
    node = graph.input("x", x)
    yield cudnn.conv.plan(x, x, padding=1, activation="relu", **tuned)
    yield cudnn.conv_backward_weights.plan(x, x, (8, 8, 1, 1), **tuned)
    yield cudnn.batch_norm.plan(x, vector, vector, training=True, **tuned)
    yield cudnn.max_pool.plan(x, 2, **tuned)
    yield cudnn.activation.plan(x, "gelu", **tuned)
    yield cudnn.matmul.plan(x, x, **tuned)
    yield cudnn.layer_norm.plan(x, vector, vector, **tuned)
    yield cudnn.attention.plan(x, x, x, causal=True, **tuned)
    yield graph.plan(graph.conv(node, node) + 1, **tuned)


def test_keys_are_those_that_the_first_release_wrote(monkeypatch, library_9_19):
    for module in (graphs, operation):
        monkeypatch.setattr(module, "make_plan", lambda request, *_: request)
    written = (Path(__file__).parents[1] / "data" / "cache-keys-0.1.0.txt").read_text()
    assert [str(request) for request in requests()] == written.splitlines()
    assert library_9_19._title == "cuDNN 9.19.0"
