"""ldmatrix, stmatrix, movmatrix, mma.sync and wgmma."""

import re

from .._base.types import SIZES, WARP, WARPGROUP
from .._ptx.decoder import Decoder, instruction
from .._ptx.program import Action, Malformed, Modifiers
from .operands import address, data, dests, listed, together

_SHAPES = {
    "f16": ("m16n8k8", "m16n8k16"),
    "bf16": ("m16n8k8", "m16n8k16"),
    "tf32": ("m16n8k4", "m16n8k8"),
    "e4m3": ("m16n8k32",),
    "e5m2": ("m16n8k32",),
    "s8": ("m8n8k16", "m16n8k16", "m16n8k32"),
    "u8": ("m8n8k16", "m16n8k16", "m16n8k32"),
    "f64": ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16"),
}
_ACCUMULATORS = {
    "f16": ("f16", "f32"),
    "bf16": ("f32",),
    "tf32": ("f32",),
    "e4m3": ("f16", "f32"),
    "e5m2": ("f16", "f32"),
    "s8": ("s32",),
    "u8": ("s32",),
}
_K_BYTES = 32


@instruction("ldmatrix", "stmatrix")
def _matrix_access(decoder: Decoder, modifiers: Modifiers) -> Action:
    writes = modifiers.name == "stmatrix"
    registers, place = decoder.take(2)[:: -1 if writes else 1]
    together(decoder, modifiers, WARP)
    modifiers.need("m8n8")
    modifiers.need("b16")
    space = "shared" if modifiers.take("shared", "shared::cta") else "generic"
    count, transposes = int(modifiers.need("x1", "x2", "x4")[1]), bool(modifiers.take("trans"))
    rows = address(decoder, place, space)
    matrices = data(decoder, registers, count, "b32") if writes else dests(decoder, registers, count)
    return "matrix_access", rows, matrices, transposes, writes


@instruction("movmatrix")
def _move_matrix(decoder: Decoder, modifiers: Modifiers) -> Action:
    together(decoder, modifiers, WARP)
    for word in ("m8n8", "trans", "b16"):
        modifiers.need(word)
    result, operand = decoder.take(2)
    return "transpose_matrix", decoder.dest(result), *data(decoder, operand, 1, "b32")


@instruction("mma")
def _warp_product(decoder: Decoder, modifiers: Modifiers) -> Action:
    together(decoder, modifiers, WARP)
    modifiers.need("row")
    modifiers.need("col")
    modifiers.take("rn")
    saturates = bool(modifiers.take("satfinite"))
    types = [modifiers.need(*_ACCUMULATORS, "f32", "f64", "s32") for _ in range(4)]
    d_type, a_type, b_type, c_type = types
    if (
        a_type not in _SHAPES
        or b_type not in _SHAPES
        or SIZES[a_type] != SIZES[b_type]
        or not {c_type, d_type} <= {"f16", "f32", "f64", "s32"}
    ):
        raise Malformed("it has no form with these types")
    m, _, k = map(int, modifiers.need(*_SHAPES[a_type])[1:].replace("n", "k").split("k"))
    result, *inputs = decoder.take(4)
    counts = [
        n * min(SIZES[t], 4) // (4 * WARP) for n, t in zip((m * 8, m * k, k * 8, m * 8), types, strict=True)
    ]
    a, b, c = (
        data(decoder, text, count, type_ if type_ in ("f32", "f64") else "b32")
        for text, count, type_ in zip(inputs, counts[1:], types[1:], strict=True)
    )
    d = dests(decoder, result, counts[0])
    return "warp_product", m // 8, d, d_type, a, a_type, b, b_type, c, c_type, saturates


@instruction("wgmma.fence", "wgmma.commit_group")
def _fence_or_commit(decoder: Decoder, modifiers: Modifiers) -> Action:
    together(decoder, modifiers, WARPGROUP)
    return ("fence_products" if modifiers.name.endswith("fence") else "commit_products",)


@instruction("wgmma.wait_group")
def _wait(decoder: Decoder, modifiers: Modifiers) -> Action:
    together(decoder, modifiers, WARPGROUP)
    return "await_products", decoder.count(decoder.take(1)[0])


@instruction("wgmma.mma_async")
def _warpgroup_product(decoder: Decoder, modifiers: Modifiers) -> Action:
    together(decoder, modifiers, WARPGROUP)
    shape = re.fullmatch(r"m64n(\d{1,9})k(\d{1,9})", "".join(modifiers.take_prefixed("m64")))
    saturates = bool(modifiers.take("satfinite"))
    d_type = modifiers.need("f16", "f32", "s32")
    a_type, b_type = modifiers.need(*_ACCUMULATORS), modifiers.need(*_ACCUMULATORS)
    if d_type not in _ACCUMULATORS[a_type] or (a_type != b_type and not SIZES[a_type] == SIZES[b_type] == 1):
        raise Malformed("it has no form with these types")
    n, k = map(int, shape.groups()) if shape else (0, 0)
    if k * SIZES[a_type] != _K_BYTES or not 8 <= n <= 256 or n % (16 if d_type == "s32" and n > 32 else 8):
        raise Malformed(
            f"its shape must be m64nNk{_K_BYTES // SIZES[a_type]}, with an N that the hardware has"
        )
    from_registers = modifiers.shape[1:2] == (4,)
    flags = 0 if d_type == "s32" else 2 + (SIZES[a_type] == 2) * (2 - from_registers)
    d, a, b, accumulates, *immediates = decoder.take(4 + flags)
    values = [decoder.immediate(text) for text in immediates]
    results = dests(decoder, d, n * SIZES[d_type] // 8)
    left = data(decoder, a, 4, "b64") if from_registers else [decoder.source(listed(a, 1)[0], "b64")]
    return (
        "warpgroup_product", n, results, d_type, left, a_type, decoder.source(b, "b64"), b_type,
        decoder.source(accumulates, "pred"), -1 if values and values[0] != values[1] else 1,
        *[False, False, *map(bool, values[2:])][-2:], saturates,
    )  # fmt: skip
