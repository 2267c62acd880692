"""Every broken installation ends in the right library or a named error, never in a dead process."""

import os

import pytest

LOAD = "attempt(lambda: cudnn.load(sys.argv[1]))"


def start_of(path, size=100_000):
    with path.open("rb") as file:
        return file.read(size)


def replace(path, content):
    path.unlink()
    path.write_bytes(content)


def for_another_processor(path):
    content = start_of(path, 10_000_000)
    machine = 62 if os.uname().machine == "aarch64" else 183
    replace(path, content[:18] + machine.to_bytes(2, "little") + content[20:])


def dangle(path):
    path.unlink()
    path.symlink_to("gone")


DAMAGE = {
    "is empty": lambda path: replace(path, b""),
    "is truncated": lambda path: replace(path, start_of(path, 50_000)),
    "is truncated or damaged": lambda path: replace(path, start_of(path, 70)),
    "is not a 64-bit Linux shared library": lambda path: replace(path, b"version 1\n"),
    "was built for": for_another_processor,
    "is a dangling link": dangle,
}


@pytest.mark.parametrize("name", ["libcudnn.so.9", "libcudnn_graph.so.9"])
@pytest.mark.parametrize("verdict", DAMAGE)
def test_a_damaged_file(script, copy_of, site, name, verdict):
    main = copy_of("9.19")
    DAMAGE[verdict](main.with_name(name))
    (error,) = script(LOAD, main, sites=[site("9.19")])  # A sound copy is there, and not taken.
    assert error.startswith(f"LibraryLoadError: {main.with_name(name)} {verdict}")
    assert "Fix: " in error


@pytest.mark.parametrize(("build", "part"), [("8.9.7", "adv_infer.so.8"), ("9.19", "adv.so.9")])
def test_a_deleted_part_stops_only_its_own_functions(script, copy_of, build, part):
    main = copy_of(build)
    main.with_name(f"libcudnn_{part}").unlink()
    code = """
        library = cudnn.load(sys.argv[1])
        attempt(lambda: library.raw.cudnnCreateRNNDescriptor)
        attempt(lambda: create(library, "Convolution"))
    """
    rnn, convolution = script(code, main)
    assert f"libcudnn_{part} is missing" in rnn
    assert convolution == "no error"


def test_a_deleted_engine_library(script, copy_of, site):
    main = copy_of("9.19")
    main.with_name("libcudnn_heuristic.so.9").unlink()
    code = "attempt(lambda: cudnn.load(sys.argv[1]).raw.cudnnBackendFinalize)"
    assert "libcudnn_heuristic.so.9 is missing" in script(code, main, sites=[site("9.19")])[0]


@pytest.mark.parametrize("part", ["graph", "ops", "cnn", "adv", "engines_precompiled", "heuristic"])
def test_parts_of_two_releases(script, copy_of, library_file, site, part):
    stray = copy_of("9.19").with_name(f"libcudnn_{part}.so.9")
    stray.unlink()
    stray.symlink_to(library_file("9.29").with_name(stray.name))
    code = """
        def use():
            library = cudnn.load(sys.argv[1])
            create(library, "Convolution"), create(library, "RNN"), library.raw.cudnnCreate
        attempt(use)
    """
    assert "is from another release" in script(code, stray.parent, sites=[site("9.19")])[0]


def test_parts_whose_names_show_another_release(script, copy_of, library_file):
    main = copy_of("8.4.1")
    for part in main.parent.glob("libcudnn_*.so.8.4.1"):
        part.unlink()
    (error,) = script(LOAD, main.rename(main.with_name("libcudnn.so.8.9.7")))
    assert "libcudnn_ops_infer.so.8.4.1 is from another release" in error


def test_a_main_file_newer_than_its_parts(script, copy_of, library_file):
    main = copy_of("9.19")
    replace(main, library_file("9.29").read_bytes())
    code = """
        library = cudnn.load(sys.argv[1])
        print(library.version, hasattr(library.raw, "cudnnSubquadraticOpsVersionCheck"))
    """
    assert script(code, main) == ["9.19.0 False"]


def test_cudnn_8_4_without_cublas(script, library_file, bare_machine):
    (error,) = script(LOAD, library_file("8.4.1"))
    assert "needs libcublas.so.11" in error and "pip install nvidia-cublas-cu11" in error


def test_cudnn_8_4_finds_cublas_among_the_wheels(script, library_file):
    from tools import fetch

    code = (
        "library = cudnn.load(sys.argv[1]); create(library, 'Convolution'); print(library.version)"
    )
    assert script(code, library_file("8.4.1"), sites=[fetch.build("cublas-11")]) == ["8.4.1"]


@pytest.mark.parametrize(
    ("build", "function", "needed"),
    [
        ("8.9.7", "cudnnCreate", "libcublasLt.so.12"),
        ("9.19", "cudnnCreate", "libcublasLt.so.13"),
        ("9.19", "cudnnBackendFinalize", "libcublasLt.so.13"),
    ],
)
def test_cublas_that_is_opened_lazily(script, copy_of, bare_machine, build, function, needed):
    code = f"""
        library = cudnn.load(sys.argv[1])
        create(library, "Convolution")
        attempt(lambda: library.raw.{function})
    """
    (error,) = script(code, copy_of(build))
    assert error.startswith("LibraryLoadError") and needed in error and "nvidia-cublas" in error


@pytest.mark.parametrize("build", ["7.6.5", "8.9.7", "9.29"])
def test_descriptors_need_no_cublas(script, library_file, build):
    code = """
        library = cudnn.load(sys.argv[1])
        names = [n for n in dir(library.raw) if n.startswith("cudnnCreate") and "Descriptor" in n]
        kinds = [name[len("cudnnCreate") : -len("Descriptor")] for name in names]
        print(len([create(library, kind) for kind in kinds]))
    """
    assert int(script(code, library_file(build))[0]) >= 15


def test_a_placeholder_for_cublas(script, copy_of, site, bare_machine):
    main = copy_of("9.19")
    main.with_name("libcublasLt.so.13").touch()
    code = "attempt(lambda: cudnn.load(sys.argv[1]).raw.cudnnCreate)"
    assert "libcublasLt.so.13 is empty" in script(code, main)[0]
    assert script(code, main, sites=[site("9.19")], LD_LIBRARY_PATH=main.parent) == ["no error"]


def test_dependencies_are_preloaded_from_the_wheels(script, copy_of, site):
    code = """
        cudnn.load(sys.argv[1]).raw.cudnnCreate
        for stem in ("cublasLt", "nvrtc", "nvrtc-builtins"):
            print(*system.loaded(stem))
    """
    paths = script(code, copy_of("9.19"), sites=[site("9.19")])
    assert [path.startswith(str(site("9.19").resolve())) for path in paths] == [True] * 3


def test_a_second_minor_in_one_process(script, library_file):
    code = """
        first = cudnn.load(sys.argv[1])
        attempt(lambda: cudnn.load(sys.argv[2]))
        create(first, "Convolution")
    """
    (error,) = script(code, library_file("9.19"), library_file("9.29"))
    assert f"clashes with {library_file('9.19').resolve()}" in error


def test_a_part_that_someone_else_loaded(script, library_file):
    other = library_file("9.19").with_name("libcudnn_graph.so.9")
    (error,) = script(
        f"import ctypes; ctypes.CDLL(sys.argv[2]); {LOAD}", library_file("9.29"), other
    )
    assert f"clashes with {other.resolve()}" in error


@pytest.mark.parametrize(("wanted", "other"), [("8.9.7", "8.4.1"), ("9.29", "9.19")])
def test_the_library_path_names_another_release(script, library_file, wanted, other):
    code = """
        library = cudnn.load(sys.argv[1])
        create(library, "Convolution"), create(library, "RNN")
        print(library.version, sys.argv[2] in open("/proc/self/maps").read())
    """
    decoy = library_file(other).resolve().parent
    (line,) = script(code, library_file(wanted), decoy, LD_LIBRARY_PATH=decoy)
    assert line.startswith(wanted) and line.endswith("False")


def test_a_twin_on_the_library_path_is_not_loaded_twice(script, library_file, tmp_path):
    graph = library_file("9.19").with_name("libcudnn_graph.so.9")
    (tmp_path / "libcudnn_graph.so.9.19.0").write_bytes(graph.read_bytes())
    code = """
        create(cudnn.load(sys.argv[1]), "Convolution")
        print(len(system.loaded("cudnn_graph")))
    """
    assert script(code, library_file("9.19"), LD_LIBRARY_PATH=tmp_path) == ["1"]


@pytest.mark.parametrize(
    ("name", "source", "verdict"),
    [
        ("libcudnn.so.9", "int answer(void) { return 42; }", "is not cuDNN"),
        ("libcudnn.so.9", "int cudnnGetNothing(void) { return 0; }", "is not cuDNN"),
        ("libcudnn.so.10", "long cudnnGetVersion(void) { return 100000; }", "is cuDNN 10"),
        ("libcudnn.so.9", "long cudnnGetVersion(void) { return 100000; }", "is cuDNN 10"),
        ("libcudnn.so.6", "long cudnnGetVersion(void) { return 6021; }", "is cuDNN 6"),
    ],
)
def test_a_library_we_cannot_drive(script, stand_in, name, source, verdict):
    (error,) = script(LOAD, stand_in(name, source))
    assert error.startswith("LibraryLoadError") and verdict in error


def test_a_sub_library_given_as_the_path(script, library_file):
    (error,) = script(LOAD, library_file("9.19").with_name("libcudnn_graph.so.9"))
    assert "is not cuDNN's main library" in error


def test_a_newer_minor(script, stand_in):
    path = stand_in("libcudnn.so.9", "long cudnnGetVersion(void) { return 99901; }")
    code = "library = cudnn.load(sys.argv[1]); print(library.version, library.raw.CUDNN_DATA_HALF)"
    assert script(code, path) == ["9.99.1 2"]


def test_the_fix_names_the_package(script, copy_of, tmp_path):
    wheel = copy_of("9.19", "site/nvidia/cudnn/lib")
    (tmp_path / "site/nvidia_cudnn_cu13-9.19.0.56.dist-info").mkdir()
    conda = copy_of("9.19", "prefix/lib")
    (tmp_path / "prefix/conda-meta").mkdir()
    for main, fix in [
        (wheel, "pip install --force-reinstall --no-deps nvidia-cudnn-cu13==9.19.0.56"),
        (conda, "conda install -c conda-forge --force-reinstall cudnn"),
    ]:
        main.with_name("libcudnn_graph.so.9").unlink()
        assert script(LOAD, main)[0].endswith(fix)
