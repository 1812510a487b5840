"""`Kernel.save` and `Kernel.load`."""

import hashlib
import json
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from support.echo import bits, matrix_kernel


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "a kérnel.twk"
    matrix_kernel().save(path)
    return path


def load(tmp_path, data):
    (tmp_path / "k.twk").write_bytes(data)
    return tw.Kernel.load(tmp_path / "k.twk")


def test_a_loaded_kernel_is_the_saved_one(saved):
    original, out = matrix_kernel(), np.zeros(4, np.int64)
    for kernel in (tw.Kernel.load(saved), pickle.loads(pickle.dumps(original))):
        assert (repr(kernel), kernel.registers) == (repr(original), original.registers)
        assert dict(kernel.asm) == dict(original.asm)
        kernel.simulate[1](out, np.zeros((3, 8), np.float32))
        assert bits(out)[1:] == [3, 8, 8]


def test_loading_and_simulating_need_no_mlir_torch_or_triton(saved):
    script = """
import sys
sys.modules.update(mlir=None, torch=None, triton=None)  # Importing any of them now fails.
import numpy as np, tilewright as tw
out = np.zeros(4, np.int64)
kernel = tw.Kernel.load(sys.argv[1])
kernel.simulate[1](out, np.zeros((3, 8), np.float32))
assert out[1] == 3 and kernel.asm["cubin"].startswith(b"\\x7fELF")
"""
    subprocess.run([sys.executable, "-c", script, saved], check=True)


def test_a_file_of_version_1_still_works(data, device):
    x = np.random.default_rng(0).integers(2**16, size=(128, 128), dtype=np.uint16)
    for kernel in (tw.Kernel.load(data / "version1/convert.twk"), tw.compile(data / "version1/convert.mlir")):
        z = ~x
        device.run(kernel, 1, x, z)
        np.testing.assert_array_equal(z, x)


@pytest.mark.parametrize("is_broadcast", [False, True])
def test_a_scheduled_kernel_of_version_1_still_works(data, device, is_broadcast):
    """These files are from the first release with the scheduler. A stride of 0 takes the unscheduled form."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 96, 96)).astype(np.float16)
    a = np.broadcast_to(a[0], a.shape) if is_broadcast else a
    saved, compiled = np.zeros((2, 96, 96), np.float16)
    device.run(tw.Kernel.load(data / "version1/matmul.twk"), (2, 2), a, b, saved)
    spelled_out = [value for x in (a, b, compiled) for value in (x, *x.shape, x.strides[0] // 2)]
    device.run(tw.compile(data / "version1/matmul.mlir"), (2, 2), *spelled_out)
    assert (saved == a @ b).all() and (compiled == a @ b).all()


def test_every_truncation_is_refused(saved, tmp_path):
    data = saved.read_bytes()
    for length in [*range(1, 40), *range(40, len(data), 97), len(data) - 1]:
        with pytest.raises(ValueError, match=r"cannot load .*k\.twk: it is truncated"):
            load(tmp_path, data[:length])


def test_every_changed_byte_is_refused(saved, tmp_path):
    data = saved.read_bytes()
    for place in [*range(40), *range(40, len(data), 97), len(data) - 1]:
        with pytest.raises(ValueError, match="cannot load"):
            load(tmp_path, data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
    with pytest.raises(ValueError, match="altered or damaged"):
        load(tmp_path, data + b"\n")


def test_a_newer_file_is_refused(saved, tmp_path):
    data = saved.read_bytes()
    with pytest.raises(ValueError, match=r"format version 2, newer than .*upgrade"):
        load(tmp_path, data[:8] + struct.pack("<I", 2) + data[12:])


@pytest.mark.parametrize("data", [b"", b"module {}", pickle.dumps(print)])
def test_another_kind_of_file_is_refused(tmp_path, data):
    with pytest.raises(ValueError, match="not a saved kernel"):
        load(tmp_path, data)


def paths(value, path=()):
    """The way to every part of a JSON value."""
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


@tw.kernel
def fetch(x, out):
    buffer, arrived = tw.shared((8, 32), tw.float32), tw.Mbarrier()
    arrived.arrive(expect=buffer.nbytes)
    tw.tma_load(x, (0, 0), buffer, arrived)
    arrived.wait(0)
    out.store((0, 0), tw.convert_layout(buffer.load(), tw.BlockedLayout([1, 1], [8, 4], [1, 4])))


def test_a_wrong_description_with_a_right_checksum_raises_only_value_error(tmp_path):
    x = np.zeros((8, 32), np.float32)
    fetch.compile(x, x).save(tmp_path / "fetch.twk")
    data = (tmp_path / "fetch.twk").read_bytes()
    original = data[28 : 28 + struct.unpack_from("<Q", data, 12)[0]]
    refused = 0
    for *way, key in list(paths(json.loads(original)))[1:]:
        for wrong in (None, -1, 7, 10**400, 2.5, "\ud800", [], [[]], {}):
            parent = record = json.loads(original)
            for step in way:
                parent = parent[step]
            parent[key] = wrong
            text = json.dumps(record).encode()
            body = struct.pack("<8sIQQ", b"TWKERNEL", 1, len(text), 0) + text
            try:
                kernel = load(tmp_path, body + hashlib.sha256(body).digest())
            except ValueError:
                refused += 1
            else:
                assert kernel.target.encode() in f"{kernel!r}{kernel.explain()}".encode()
    assert refused > 100


def test_a_failed_save_keeps_the_old_file(saved, tmp_path, monkeypatch):
    def fill_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    kernel, path = tw.Kernel.load(saved), tmp_path / "k.twk"
    path.write_text("old")
    monkeypatch.setattr(type(path), "write_bytes", fill_disk)
    with pytest.raises(OSError, match=r"No space left on device.*k\.twk"):
        kernel.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
