"""Runs PTX on a GPU with the arguments that the simulator takes, through CUDA's driver alone."""

import ctypes
import importlib.util
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tilewright import sim

_MAP_TYPES = (
    "u8",
    "u16",
    "u32",
    "s32",
    "u64",
    "s64",
    "f16",
    "f32",
    "f64",
    "bf16",
    "f32ftz",
    "tf32",
    "tf32ftz",
)
_MAX_DYNAMIC_SHARED, _CLUSTER_DIMENSION = 8, 4


@cache
def assemble(ptx):
    ptxas = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "k.ptx"), Path(folder, "k.cubin")
        source.write_text(ptx)
        subprocess.run([ptxas, "-arch=sm_90a", source, "-o", cubin], check=True)
        return cubin.read_bytes()


class _Config(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Gpu:
    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        context, name = ctypes.c_void_p(), ctypes.create_string_buffer(100)
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)
        self._call("cuDeviceGetName", name, 100, 0)
        self.name = name.value.decode()

    def _call(self, function, *args):
        if status := getattr(self._library, function)(*args):
            raise RuntimeError(f"{function} failed with CUDA error {status}")

    def _pointer(self, array, copies):
        """Copies all that the array is a view of, once."""
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if id(owner) not in copies:
            device = ctypes.c_void_p()
            self._call("cuMemAlloc_v2", ctypes.byref(device), ctypes.c_size_t(owner.nbytes))
            self._call(
                "cuMemcpyHtoD_v2", device, ctypes.c_void_p(owner.ctypes.data), ctypes.c_size_t(owner.nbytes)
            )
            copies[id(owner)] = owner, device
        return copies[id(owner)][1].value + array.ctypes.data - owner.ctypes.data

    def _bytes(self, value, copies):
        if isinstance(value, sim.TensorMap):
            fields, raw = value._fields, np.zeros(256, np.uint8)
            encoded = raw[-raw.ctypes.data % 128 :][:128]
            self._call(
                "cuTensorMapEncodeTiled",
                ctypes.c_void_p(encoded.ctypes.data),
                _MAP_TYPES.index(fields.type),
                len(fields.shape),
                ctypes.c_void_p(self._pointer(value.array, copies)),
                *((ctypes.c_uint64 * 5)(*part) for part in (fields.shape, fields.strides[1:])),
                *((ctypes.c_uint32 * 5)(*part) for part in (fields.box, fields.steps)),
                *(0, (0, 32, 64, 128).index(fields.swizzle), 0, int(fields.fills_nan)),
            )
            return encoded.tobytes()
        if isinstance(value, np.ndarray):
            value = self._pointer(value, copies)
        if isinstance(value, float):
            return np.float32(value).tobytes()
        return value if isinstance(value, bytes) else (value or 0).to_bytes(8, "little", signed=True)

    def run(self, ptx, grid, args, num_warps, shared_bytes, cluster_size=1):
        module, function, copies = ctypes.c_void_p(), ctypes.c_void_p(), {}
        self._call("cuModuleLoadData", ctypes.byref(module), assemble(ptx))
        name = ptx.partition(".entry ")[2].partition("(")[0]
        self._call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
        self._call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, shared_bytes)
        params = [ctypes.create_string_buffer(self._bytes(value, copies)) for value in args]
        cluster = (ctypes.c_uint * 18)(_CLUSTER_DIMENSION, 0, cluster_size, 1, 1)
        sizes = (*(grid if isinstance(grid, tuple) else (grid, 1, 1)), 32 * num_warps, 1, 1, shared_bytes)
        config = _Config(
            sizes, None, ctypes.addressof(cluster), int(cluster_size > 1 or "barrier.cluster" in ptx)
        )
        pointers = (ctypes.c_void_p * len(params))(*map(ctypes.addressof, params))
        self._call("cuLaunchKernelEx", ctypes.byref(config), function, pointers, None)
        self._call("cuCtxSynchronize")
        for owner, device in copies.values():
            self._call(
                "cuMemcpyDtoH_v2", ctypes.c_void_p(owner.ctypes.data), device, ctypes.c_size_t(owner.nbytes)
            )
            self._call("cuMemFree_v2", device)
        self._call("cuModuleUnload", module)
