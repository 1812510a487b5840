"""A kernel in hand-written PTX that stores its arguments, to test the runtime apart from the compiler."""

import numpy as np

from tilewright.runtime import Kernel

# Each scalar's type, a value to pass, and the bits that must arrive.
SCALARS = [
    ("i1", True, 1),
    ("i8", -3, 0xFD),
    ("i16", -2, 0xFFFE),
    ("i32", -(2**31), 0x8000_0000),
    ("i64", 2**40 + 1, 0x100_0000_0001),
    ("u32", 2**32 - 1, 0xFFFF_FFFF),
    ("f32", 1.5, 0x3FC0_0000),
    ("f64", -2.0, 0xC000_0000_0000_0000),
    ("f16", 1 / 3, 0x3555),
    ("bf16", 1 / 3, 0x3EAB),  # Rounded; Triton's own launcher truncates to 0x3EAA.
]


def width(kind):
    """The bits of the PTX parameter."""
    return 64 if kind == "ptr" else max(8, int(kind.lstrip("biuf")))


def echo_kernel(arguments, parameters=None, **info):
    """Takes `out` and then `arguments` (types, or whole entries). Stores the bits of the i-th in out[i]."""
    entries = [
        {"name": f"a{i}", **({"type": a} if isinstance(a, str) else a)} for i, a in enumerate(arguments)
    ]
    declared = "".join(f", .param .u{width(a['type'])} p{i}" for i, a in enumerate(entries))
    body = "".join(
        f"  ld.param.u{width(a['type'])} %rd1, [p{i}];\n  st.global.u64 [%rd0+{8 * i}], %rd1;\n"
        for i, a in enumerate(entries)
    )
    target = info.setdefault("target", "sm_90a")
    ptx = (
        f".version 8.4\n.target {target}\n.address_size 64\n"
        f".visible .entry echo(.param .u64 out{declared})\n"
        f"{{\n  .reg .b64 %rd<2>;\n  ld.param.u64 %rd0, [out];\n{body}  ret;\n}}\n"
    )
    out = {"name": "out", "type": "ptr", "element": "i64", "divisibility": 16}
    if parameters is not None:
        info["parameters"] = [{"name": "out"}, *parameters]
    return Kernel(
        ptx, {"name": "echo", "num_warps": 1, "shared_bytes": 0, "arguments": [out, *entries], **info}
    )


def matrix_kernel():
    """Takes `out` and an f32 matrix with contiguous rows. Stores its address, shape and row stride."""
    return echo_kernel(
        [{"type": "ptr", "element": "f32"}, "i32", "i32", {"type": "i64", "divisibility": 4}],
        [{"name": "x", "shape": [None, None], "strides": [None, 1]}],
    )


def bits(out):
    """The contents of `out`, a numpy array or a torch tensor, as unsigned integers."""
    return np.array(out.tolist(), np.int64).view(np.uint64).tolist()
