"""Packed data in the language: bitcasts between widths, stacking, and 4-bit numbers."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

bf16 = ml_dtypes.bfloat16
FORMATS = {"uint4": ml_dtypes.uint4, "int4": ml_dtypes.int4, "fp4": ml_dtypes.float4_e2m1fn}
MMA = tw.MmaLayout([2, 2])
LAYOUTS = {
    "rows": tw.BlockedLayout([1, 8], [8, 4], [4, 1]),
    "columns": tw.BlockedLayout([2, 1], [8, 4], [1, 4], order=[0, 1]),
    "mma": MMA,
    "operand": tw.DotOperandLayout(0, MMA, 2),
    "slice": tw.SliceLayout(1, tw.BlockedLayout([1, 1, 2], [4, 2, 4], [2, 2, 1])),
    "linear": tw.LinearLayout([[0, 1], [1, 2]], [[1, 0], [2, 1], [4, 0], [0, 4], [0, 0]], [[8, 0], [0, 8]]),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@tw.kernel
def through(function, x, out, SHAPE: tw.constexpr):
    out.store((0,) * out.ndim, function(x.load((0,) * x.ndim, SHAPE)))


def check(device, function, x, expected):
    """Compares bits, and says whether any element left its thread."""
    expected = np.ascontiguousarray(expected)
    out = (~expected.view(np.uint8)).view(expected.dtype)
    device.run(through, 1, function, x, out, x.shape)
    np.testing.assert_array_equal(out.view(np.uint8), expected.view(np.uint8))
    kernel = through.compile(function, x, out, x.shape)
    return kernel.shared_bytes > 0 or "shfl" in kernel.asm["ptx"]


def bits(*shape, dtype=np.uint8):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(256, size=size, dtype=np.uint8).view(dtype).reshape(shape)


def unpacked(x, format_, dtype):
    nibbles = np.stack([x.view(np.uint8) & 15, x.view(np.uint8) >> 4], -1).reshape(*x.shape[:-1], -1)
    return nibbles.view(FORMATS[format_]).astype(float).astype(dtype)


@pytest.mark.parametrize(
    "source, target", [("u4", "u1"), ("u1", "i8"), ("f4", "f2"), ("i2", "f4"), ("f8", "i4"), ("i1", bf16)]
)
def test_a_bitcast_between_a_load_and_a_store_is_free(device, source, target):
    x = bits(64, 192, dtype=np.uint8).view(source)
    assert not check(device, lambda t: t.bitcast(np.dtype(target)), x, x.view(target))


@every_layout
def test_bitcasts_from_and_to_a_pinned_layout(device, layout):
    x = bits(48, 48, dtype=np.uint16)

    def both_ways(t):
        narrow, wide = tw.pin(t, layout).bitcast(tw.uint8) ^ 1, tw.pin(t, layout).bitcast(tw.uint32) + 1
        return tw.pin(narrow.bitcast(tw.uint16), layout) + tw.pin(wide.bitcast(tw.uint16), layout)

    moves = check(device, both_ways, x, (x ^ 0x101) + (x.view(np.uint32) + 1).view(np.uint16))
    assert moves == (layout in (LAYOUTS["columns"], LAYOUTS["linear"]))  # These part neighbours.


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_stack_and_unstack(device, axis, count):
    x = bits(12, 40, dtype=np.int16)
    stacked = np.stack([x + np.int16(i) for i in range(count)], axis)
    check(device, lambda t: tw.stack([t + i for i in tw.static_range(count)], axis), x, stacked)

    def backwards(t):
        return tw.concatenate(tw.unstack(t, axis)[::-1], 1)

    check(device, backwards, stacked, np.concatenate(np.unstack(stacked, axis=axis)[::-1], 1))


@every_layout
@pytest.mark.parametrize("axis, count", [(0, 2), (1, 3), (2, 4)])
def test_stacking_keeps_any_layout(device, layout, axis, count):
    def there_and_back(t):
        t = tw.pin(t, layout)
        parts = tw.unstack(tw.stack([t + i for i in tw.static_range(count)], axis) * 2, axis)
        return tw.convert_layout(parts[-1] + parts[0], layout, free=True)

    x = bits(48, 48, dtype=np.int32)
    assert not check(device, there_and_back, x, 4 * x + 2 * (count - 1))


def test_swapping_pairs_is_free(device):
    def swapped(t):
        even, odd = tw.unstack(t.reshape(64, 24, 2), -1)
        return tw.stack([odd, even], -1).reshape(64, 48)

    x = bits(64, 48, dtype=np.int16)
    assert not check(device, swapped, x, x.reshape(64, 24, 2)[..., ::-1].reshape(64, 48))


def test_stacks_of_scalars_and_of_mixed_types(device):
    x = np.array([3, 5, 7], np.int8)
    check(device, lambda t: tw.stack([*tw.unstack(t)[::-1], 9]), x, np.array([7, 5, 3, 9], np.int8))
    check(device, lambda t: tw.stack((t, t / 2), 1), x, np.stack([x, x / 2], 1).astype(np.float32))


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("dtype", [np.float16, bf16])
@pytest.mark.parametrize("word", [np.uint8, np.int32])
def test_unpack(device, format_, dtype, word):
    x = bits(128, 12).view(word)
    assert len(np.unique(x.view(np.uint8))) > 250
    assert not check(device, lambda t: tw.unpack(t, format_, dtype), x, unpacked(x, format_, dtype))


@every_layout
@pytest.mark.parametrize("format_", ["int4", "fp4"])
def test_unpack_into_a_pinned_layout(device, layout, format_):
    x = bits(48, 6, dtype=np.uint32)
    check(device, lambda t: tw.pin(tw.unpack(t, format_, bf16), layout), x, unpacked(x, format_, bf16))


@pytest.mark.parametrize("format_", FORMATS)
@pytest.mark.parametrize("dtype", [np.float16, bf16])
def test_subtracting_a_zero_point_rounds_as_written(device, format_, dtype):
    """Some of these join the unpacking's own subtraction, and the others would be wrong if they did."""
    x = bits(256, 4)
    x[:, 0] = np.arange(256)
    constants = [8, -128, 120, 121, 129, 0.3, 1017, 1025, -2001]

    def differences(t):
        zeros = [t[:, :1], t[:, :1].to(tw.int8), t[:, :1] & 15, tw.unpack(t, "int4", dtype)[:, :1]]
        zeros += [tw.unpack(t, "fp4", dtype)[:, :1], *constants]
        return tw.stack([tw.unpack(t, format_, dtype) - tw.cast(zero, dtype) for zero in zeros])

    zeros = [x[:, :1], x[:, :1].view(np.int8), x[:, :1] & 15, unpacked(x, "int4", dtype)[:, :1]]
    zeros += [unpacked(x, "fp4", dtype)[:, :1], *constants]
    expected = [unpacked(x, format_, dtype) - np.asarray(zero, float).astype(dtype) for zero in zeros]
    check(device, differences, x, np.stack(expected))


@pytest.mark.parametrize("dtype", [np.float16, bf16])
@pytest.mark.parametrize("word, offset", [("i4", -8), ("i4", 128), ("i4", -129), ("u4", 0), ("u4", -1)])
def test_nibbles_that_are_cut_out_by_hand(device, dtype, word, offset):
    def cut(t, shifts):
        nibbles = (t >> 4 >> shifts) & 15
        return nibbles + offset if offset >= 0 else nibbles - -offset

    def both(t):
        steps = [(step * tw.arange(8)).to(t.dtype) for step in (4, 2)]
        return tw.stack([cut(t[:, None], shifts).to(dtype) for shifts in steps])

    x = bits(256, dtype=word)
    exact = np.stack([cut(x[:, None], step * np.arange(8, dtype=word)) for step in (4, 2)])
    with np.errstate(over="ignore"):
        check(device, both, x, exact.astype(np.float32).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, bf16])
@pytest.mark.parametrize("count", [1, 1024])
def test_a_multiply_add_of_halves_rounds_once(device, dtype, count):
    def square_less_one(t):
        return tw.fma(t, t, tw.full((), -1, t.dtype))

    x = np.random.default_rng(0).uniform(0.9, 1.1, count).astype(dtype)
    check(device, square_less_one, x, (x.astype(float) ** 2 - 1).astype(dtype))
    ptx = through.compile(square_less_one, x, x, x.shape).asm["ptx"]
    assert len(re.findall(r"fma\.rn\.b?f16", ptx)) == max(count // 256, 1)


def interleaved(words, format_, dtype):
    """Numbers i and i + 4 of a word become neighbours, and each word goes to one thread of a product."""
    numbers = tw.unpack(words, format_, dtype).reshape(64, 4, 4, 2, 4)
    return numbers.permute(0, 2, 4, 1, 3).reshape(64, 128)


def by_function(words, scale):
    return (interleaved(words, "uint4", scale.dtype) - 8) * scale[:, None]


def by_thread(words):
    return (
        words.reshape(64, 4, 4).permute(0, 2, 1)[:, :, None, :] >> (4 * tw.arange(4)).to(tw.uint32)[:, None]
    )


def by_shifts(words, scale):
    codes = (by_thread(words)[..., None] >> (16 * tw.arange(2)).to(tw.uint32)) & 15
    return (codes.to(tw.int32) - 8).to(scale.dtype).reshape(64, 128) * scale[:, None]


def by_ptx(words, scale):
    both = tw.broadcast_to(by_thread(words)[..., None], (64, 4, 4, 4, 2)).reshape(64, 128)
    pairs = tw.inline_ptx("lop3.b32 $0, $1, 0x000f000f, 0x43004300, 0xea;", both, dtype=tw.bfloat16, pack=2)
    return (pairs - 136) * scale[:, None]


@tw.kernel(num_warps=12)
def w4a16(x, w, scales, out, dequantise):
    """out = x @ weights.T, with the weights as wgmma's operand in registers and a scale for each 128."""
    steps = x.shape[1] // 128
    ring = tw.Pipeline(4, x=((16, 128), x.dtype), w=((128, 16), w.dtype), s=((128,), x.dtype))

    def produce():
        for step in range(steps):
            with ring.produce() as stage:
                tw.tma_load(x, (0, step * 128), stage.x)
                tw.tma_load(w, (0, step * 16), stage.w)
                tw.tma_load(scales[step], 0, stage.s)

    def consume():
        own, acc = tw.role_index() * 64, tw.zeros((64, 16), tw.float32)
        for step in tw.range(steps, unroll=2):
            stage = ring.wait()
            a = dequantise(stage.w.slice((own, 0), (64, 16)).load(), stage.s.slice((own,), (64,)).load())
            acc = tw.wgmma(a, stage.x.T, acc)
            tw.wgmma_wait(pending=1)
            if step > 0:
                ring.release()
        out.store((0, own), tw.wgmma_wait(acc).T)

    tw.roles(tw.Role(consume, copies=2, registers=232), tw.Role(produce, warps=1, registers=40))


def product(dtype=bf16):
    random = np.random.default_rng(0)
    x, scales = random.integers(-2, 3, (16, 384)), 2.0 ** random.integers(-2, 2, (3, 128))
    return x.astype(dtype), bits(128, 48, dtype=np.uint32), scales.astype(dtype), np.zeros((16, 128), "f4")


@pytest.mark.parametrize(
    "dequantise, format_, zero, dtype",
    [
        (by_function, "uint4", 8, bf16),
        (by_function, "uint4", 8, np.float16),
        (by_shifts, "uint4", 8, bf16),
        (lambda words, scale: interleaved(words, "fp4", scale.dtype) * scale[:, None], "fp4", 0, bf16),
        (lambda words, scale: interleaved(words, "int4", scale.dtype) * scale[:, None], "int4", 0, bf16),
    ],
    ids=["uint4", "float16", "shifts", "fp4", "int4"],
)
def test_a_product_with_4_bit_weights(device, dequantise, format_, zero, dtype):
    x, w, scales, out = product(dtype)
    device.run(w4a16, 1, x, w, scales, out, dequantise)
    codes = unpacked(w, format_, float).reshape(128, 3, 4, 4, 2, 4).transpose(0, 1, 3, 5, 2, 4)
    weights = (codes.reshape(128, 3, 128) - zero) * scales.astype(float).T[..., None]
    np.testing.assert_array_equal(out, x.astype(float) @ weights.reshape(128, 384).T)


@pytest.mark.parametrize("target, instruction", [("sm_90a", "wgmma.mma_async"), ("sm_80", "mma.sync")])
@pytest.mark.parametrize("format_", ["uint4", "fp4"])
def test_a_plain_loop_over_packed_weights(target, instruction, format_):
    @tw.kernel(target=target)
    def plain(w, zeros, x, out):
        acc, zero = tw.zeros((64, 16)), zeros.load(0, 64).to(x.dtype)[:, None]
        for k in range(0, x.shape[1], 128):
            weights = tw.unpack(w.load((0, k // 2), (64, 64)), format_, x.dtype) - zero
            acc += weights @ x.load((0, k), (16, 128)).T
        out.store((0, 0), acc)

    x, w, zeros, out = product()[0], bits(64, 192), bits(64, dtype=np.int8) >> 4, np.zeros((64, 16), "f4")
    plain.simulate[1](w, zeros, x, out)
    np.testing.assert_array_equal(out, (unpacked(w, format_, float) - zeros[:, None]) @ x.astype(float).T)
    assert instruction in plain.compile(w, zeros, x, out).asm["ptx"]


def instructions_between_products(dequantise):
    """Of the SASS from the first wgmma to the last, between which lie the unpackings of two steps."""
    sass = w4a16.compile(*product(), dequantise).asm["sass"]
    opcodes = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?(\w+)", sass)
    places = [i for i, opcode in enumerate(opcodes) if opcode == "HGMMA"]
    return opcodes[places[0] : places[-1]]


@pytest.mark.parametrize("dequantise", [by_function, by_shifts])
def test_plain_unpacking_takes_no_more_instructions_than_inline_ptx(dequantise):
    plain, expert = (instructions_between_products(one) for one in (dequantise, by_ptx))
    assert expert.count("LOP3") >= 32
    assert len(plain) <= len(expert)


def test_the_tables_of_fp4_stay_in_registers():
    def by_lookups(words, scale):
        return interleaved(words, "fp4", scale.dtype) * scale[:, None]

    floats, integers = (instructions_between_products(one) for one in (by_lookups, by_function))
    assert floats.count("PRMT") >= 128
    assert floats.count("IMAD") + floats.count("MOV") <= integers.count("IMAD") + integers.count("MOV") + 16


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda t: t.bitcast(tw.uint64), r"row of uint16\[4, 6\] makes no whole number.*multiple of 4"),
        (lambda t: t[0, 0].bitcast(tw.uint8), r"scalar has no last extent.*x\[None\]"),
        (lambda t: (t > 0).bitcast(tw.uint16), "bool has no parts.*through uint8"),
        (lambda t: t.bitcast(tw.pointer(tw.int8)), "has no parts.*through uint64"),
        (lambda t: tw.stack(t), "takes a list of tiles"),
        (lambda t: tw.stack([]), "takes a list of tiles"),
        (lambda t: tw.stack([t, "t"]), "no tile or number"),
        (lambda t: tw.stack([t, t.T]), r"cannot stack uint16\[4, 6\] and uint16\[6, 4\]"),
        (lambda t: tw.stack([t, t], 3), "no axis 3.*choose 0 to 2"),
        (lambda t: tw.unstack(t, -3), "no axis -3.*choose 0 to 1"),
        (lambda t: tw.unstack(t[0, 0]), "pass a tile, not a scalar"),
        (lambda t: tw.unpack(t, "nf4", tw.float16), "choose from 'int4', 'uint4', 'fp4'"),
        (lambda t: tw.unpack(t, "int4", tw.float32), "gives float16 or bfloat16, not float32"),
        (lambda t: tw.unpack(t * 1.0, "int4", tw.float16), "tile of integers, but got float32"),
    ],
)
def test_mistakes(function, message):
    x = bits(4, 6, dtype=np.uint16)
    with pytest.raises(tw.CompileError, match=rf"test_packed\.py:\d+:\d+: error: .*{message}"):
        through.compile(function, x, x, x.shape)
