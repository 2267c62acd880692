import ctypes.util
import json

import pytest

import cudnn_ffi as cudnn
from tests.gpu.support import run_python
from tests.graph.cases import half
from tests.graph.conftest import RECORD


def edited(tmp_path, **changes):
    (path := tmp_path / "record.json").write_text(
        json.dumps(json.loads(RECORD.read_text()) | changes)
    )
    return path


def test_a_record_survives_saving(tmp_path):
    record = cudnn.DeviceRecord.load(RECORD)
    assert (record.name, record.cudnn_version) == ("NVIDIA H100 80GB HBM3", "9.19.0")
    record.save(tmp_path / "copy.json")
    assert cudnn.DeviceRecord.load(str(tmp_path / "copy.json")) == record


@pytest.mark.parametrize("changes", [{"format": 2}, {"properties": {}}, {"properties": [1]}])
def test_other_json_is_refused(tmp_path, changes):
    with pytest.raises(ValueError, match="is not a device record"):
        cudnn.DeviceRecord.load(edited(tmp_path, **changes))


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff\x00", b'{"format": 1'])
def test_a_damaged_file_is_refused(tmp_path, content):
    (tmp_path / "record.json").write_bytes(content)
    with pytest.raises(ValueError, match="is not a device record"):
        cudnn.DeviceRecord.load(tmp_path / "record.json")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (RECORD.read_text().replace("NVIDIA", "x" * 300), "longer than 255 bytes"),
        (RECORD.read_text().replace("NVIDIA", "é" * 128), "longer than 255 bytes"),
        ("[" * 60_000, "not a device record"),
        (RECORD.read_text() + " " * 70_000, "larger than 65,536 bytes"),
    ],
    ids=["long name", "wide name", "nested", "large"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, content, reason):
    (tmp_path / "record.json").write_text(content, encoding="utf-8")
    with pytest.raises(ValueError, match=reason):
        cudnn.DeviceRecord.load(tmp_path / "record.json")


def test_a_record_is_for_one_release(library_9_19, tmp_path):
    record = cudnn.DeviceRecord.load(edited(tmp_path, cudnn="9.14.0"))
    with pytest.raises(cudnn.FeatureUnavailableError, match=r"9\.14\.0.* not 9\.19\.0"):
        cudnn.matmul.plan(half(8, 8), half(8, 8), device=record)


def test_incomplete_properties_raise(h100, tmp_path):
    record = cudnn.DeviceRecord.load(edited(tmp_path, properties={"deviceName": "?"}))
    with pytest.raises(cudnn.StatusError):
        cudnn.matmul.plan(half(8, 8), half(8, 8), device=record)


def test_older_releases_cannot_plan_for_a_record(library_file):
    record, library = cudnn.DeviceRecord.load(RECORD), cudnn.load(library_file("7.6.5"))
    with pytest.raises(cudnn.FeatureUnavailableError, match="device_properties"):
        cudnn.matmul.plan(half(8, 8), half(8, 8), device=record, library=library)


def test_without_a_driver_or_a_stub_the_error_says_what_to_install(library_file):
    code = """
        import sys, cudnn_ffi as cudnn
        from cudnn_ffi._backend import target
        target.provide_driver = lambda: None
        q = cudnn.TensorSpec((1, 2, 64, 64), "float16")
        try:
            print(cudnn.attention.plan(q, q, q, device=cudnn.DeviceRecord.load(sys.argv[1])))
        except cudnn.NotSupportedError as error:
            print(error)
    """
    output = run_python(code, RECORD, CUDNN_FFI_LIBRARY=str(library_file("9.19")))
    has_driver = ctypes.util.find_library("cuda")
    assert ("<Plan of attention" if has_driver else "cuda-driver-dev") in output
