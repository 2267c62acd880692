"""Which copy gets loaded."""

import json

import pytest

from cudnn_ffi._loader import Version, folders, system
from cudnn_ffi._loader.system import split_name
from cudnn_ffi._loader.version import matcher

VERSION = "print(cudnn.load().version)"
FAILURE = "attempt(cudnn.load)"


@pytest.fixture
def conda_prefix(copy_of, tmp_path):
    copy_of("8.9.7", "prefix/lib")
    (tmp_path / "prefix/conda-meta").mkdir()
    return tmp_path / "prefix"


def test_importing_loads_nothing(script, site):
    code = """
        cudnn.installations()
        print(system.loaded("cudnn"), system.loaded("cudnn_graph"), system.loaded("cuda"))
        print("pycparser" in sys.modules)
    """
    assert script(code, sites=[site("9.19")]) == ["[] [] []", "False"]


def test_nothing_installed(script, bare_machine):
    (error,) = script(FAILURE)
    assert error.startswith("LibraryNotFoundError: No cuDNN was found in pip")
    assert "/usr/lib" in error and "pip install nvidia-cudnn-cu13" in error


def test_the_order(script, library_file, site, conda_prefix, bare_machine):
    settings = {"LD_LIBRARY_PATH": library_file("7.6.5").parent}
    assert script(VERSION, **settings) == ["7.6.5"]
    settings["CONDA_PREFIX"] = conda_prefix
    assert script(VERSION, **settings) == ["8.9.7"]
    settings["sites"] = [site("9.19")]
    assert script(VERSION, **settings) == ["9.19.0"]
    in_process = f"import ctypes; ctypes.CDLL(sys.argv[1]); {VERSION}"
    assert script(in_process, library_file("9.29"), **settings) == ["9.29.0"]
    settings["CUDNN_FFI_LIBRARY"] = library_file("7.6.5")
    assert script(in_process, library_file("9.29"), **settings) == ["7.6.5"]


def test_installations(script, library_file, site, conda_prefix, bare_machine):
    code = "for copy in cudnn.installations(): print(copy.source, copy.version, copy.problems)"
    lines = script(
        code,
        sites=[site("9.19")],
        CUDNN_FFI_LIBRARY=site("9.29"),
        CONDA_PREFIX=conda_prefix,
        LD_LIBRARY_PATH=library_file("7.6.5").parent,
    )
    assert lines == [
        "environment 9.29.0 ()",
        "pip 9.19.0 ()",
        "conda None ()",
        "library path 7.6.5 ()",
    ]


def test_a_version_picks_among_copies(script, library_file, site, bare_machine):
    code = """
        for wanted in (">=9.20", 7, ">=8.5,<9"):
            library = cudnn.load(version=wanted)
            create(library, "Convolution")
            print(library.version)
        attempt(lambda: cudnn.load(version="8.2"))
    """
    sites = [site("9.19"), site("9.29"), site("8.9.7")]
    *versions, error = script(code, sites=sites, LD_LIBRARY_PATH=library_file("7.6.5").parent)
    assert versions == ["9.29.0", "7.6.5", "8.9.7"]
    assert error.startswith("LibraryNotFoundError: No cuDNN 8.2") and "cuDNN 9.19.0 at" in error


@pytest.mark.parametrize(
    ("wanted", "advice"),
    [
        (">=7.6,<9", 'pip install "nvidia-cudnn-cu12==8.9.7.*", or conda'),
        ("==8.6", 'pip install "nvidia-cudnn-cu11==8.6.0.*", or conda'),
        ("7", 'conda install -c conda-forge "cudnn=7.6.5", or set'),
        (">=9,<9.11", 'pip install "nvidia-cudnn-cu12==9.10.2.*"'),
        ("!=9", 'pip install "nvidia-cudnn-cu12==8.9.7.*"'),
        ("6", "ask for one of the known releases"),
    ],
)
def test_advice_satisfies_the_range(script, site, bare_machine, wanted, advice):
    code = "attempt(lambda: cudnn.load(version=sys.argv[1]))"
    assert f"Fix: {advice}" in script(code, wanted, sites=[site("9.29")])[0]


@pytest.mark.parametrize("wanted", ["==9", " == 9.29", "==9.*", "==9.29.0.40", "==9,!=9.10"])
def test_an_equals_sign_makes_a_prefix_too(wanted):
    accepts = matcher(wanted)
    assert accepts(Version(9, 29, 0)) and not accepts(Version(8, 9, 7))
    assert accepts(Version(9, 10, 2)) == (wanted in ("==9", "==9.*"))


@pytest.mark.parametrize("part", ["graph", "adv"])
def test_a_broken_copy_is_passed_over(script, copy_of, site, tmp_path, part):
    copy_of("9.29", "site/nvidia/cudnn/lib").with_name(f"libcudnn_{part}.so.9").unlink()
    code = f"import logging; logging.basicConfig(stream=sys.stdout); {VERSION}"
    reason, version = script(code, sites=[tmp_path / "site", site("9.19")])
    assert f"libcudnn_{part}.so.9 is missing" in reason
    assert version == "9.19.0"


def test_an_incomplete_copy_serves_if_it_is_the_only_one(script, copy_of, tmp_path, bare_machine):
    copy_of("9.19", "site/nvidia/cudnn/lib").with_name("libcudnn_adv.so.9").unlink()
    assert script(VERSION, sites=[tmp_path / "site"]) == ["9.19.0"]


def test_a_named_copy_is_never_swapped(script, library_file, site, tmp_path):
    sites = [site("9.19")]
    for location in (tmp_path / "absent", tmp_path):
        (error,) = script(FAILURE, sites=sites, CUDNN_FFI_LIBRARY=location)
        assert f"No cuDNN was found at {location} (from CUDNN_FFI_LIBRARY)" in error
    code = "attempt(lambda: cudnn.load(version=9))"
    (error,) = script(code, sites=sites, CUDNN_FFI_LIBRARY=library_file("7.6.5"))
    assert "No cuDNN 9 was found" in error and "There is cuDNN 7.6.5" in error


def test_paths_as_people_give_them(script, copy_of, tmp_path):
    main = copy_of("9.19", "my cuDNN é/lib64")
    (tmp_path / "link.so").symlink_to(main)
    code = "print(len({cudnn.load(path) for path in sys.argv[1:]}))"
    spellings = ["link.so", "my cuDNN é/", "~/my cuDNN é/lib64", main]
    assert script(code, *spellings, HOME=tmp_path) == ["1"]


def test_the_working_directory_is_never_searched(python, copy_of, site, bare_machine):
    for folder in (copy_of("9.19").parent, site("9.19")):
        result = python("-m", "cudnn_ffi", "info", cwd=folder, LD_LIBRARY_PATH=":.")
        assert "No cuDNN was found" in result.stderr


def test_the_newest_release(python, site):
    result = python("-m", "cudnn_ffi", "info", "--json", sites=[site("9.29")])
    assert json.loads(result.stdout)["version"] == "9.29.0"


def test_every_function_of_the_newest_release_resolves(script, site):
    code = """
        library = cudnn.load()
        print(sum(callable(getattr(library.checked, name)) for name in dir(library.checked)))
    """
    assert script(code, sites=[site("9.29"), site("9.19")]) == ["243"]


@pytest.mark.parametrize(
    ("source", "folder"),
    [
        ("pip", "site/nvidia/cudnn/bin"),
        ("conda", "prefix/Library/bin"),
        ("library path", "on path"),
        ("system", "programs/NVIDIA/CUDNN/v9.8/bin/12.8"),
        ("system", "programs/NVIDIA/CUDNN/v9.19/bin/13.1/x64"),
    ],
)
def test_windows_layouts(script, tmp_path, source, folder):
    (tmp_path / "prefix/conda-meta").mkdir(parents=True)
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "cudnn64_9.dll").touch()
    code = """
        system.WINDOWS = True
        for copy in cudnn.installations():
            if copy.path.suffix == ".dll":
                print(copy.source, copy.path.parent)
    """
    lines = script(
        code,
        sites=[tmp_path / "site"],
        CONDA_PREFIX=tmp_path / "prefix",
        PATH=tmp_path / "on path",
        PROGRAMFILES=tmp_path / "programs",
    )
    assert lines == [f"{source} {(tmp_path / folder).resolve()}"]


def test_the_newest_folder_comes_first(tmp_path):
    for name in ("v9.8", "v9.19", "v8.9"):
        (tmp_path / name).mkdir()
    assert [path.name for path in folders.matching(tmp_path, "v*")] == ["v9.19", "v9.8", "v8.9"]


def test_names_of_dependencies_on_windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)
    names = [system.file_name("nvrtc", major) for major in (11, 12, 13)]
    assert names == ["nvrtc64_112_0.dll", "nvrtc64_120_0.dll", "nvrtc64_130_0.dll"]
    assert system.file_name("cublasLt", 12) == "cublasLt64_12.dll"


def test_cudnn_8_on_windows_needs_zlib(script, tmp_path):
    (tmp_path / "cudnn64_8.dll").write_text("cudnnGet cudnn_ops_infer cudnn_cnn_infer")
    (tmp_path / "cudnn_ops_infer64_8.dll").write_text("nothing else")
    (tmp_path / "cudnn_cnn_infer64_8.dll").write_text("Could not locate zlibwapi.dll")
    code = "system.WINDOWS = True; print(cudnn.installations()[0].problems)"
    assert "needs zlibwapi.dll" in script(code, CUDNN_FFI_LIBRARY=tmp_path)[0]
    (tmp_path / "elsewhere").mkdir(), (tmp_path / "elsewhere/zlibwapi.dll").touch()
    assert script(code, CUDNN_FFI_LIBRARY=tmp_path, PATH=tmp_path / "elsewhere") == ["()"]


def test_file_names():
    assert split_name("libcudnn_ops.so.9.19.0") == ("cudnn_ops", (9, 19, 0))
    assert split_name("cudnn_ops_infer64_8.dll") == ("cudnn_ops_infer", (8,))
    assert split_name("nvrtc64_120_0.dll") == ("nvrtc", (120, 0))
    assert split_name("libcudnn_static.a") == split_name("libcudnn.so.9.bak") == ("", ())
