"""Sorting and top-k against numpy: the op in any layout, then the language's functions."""

import numpy as np
import pytest

import tilewright as tw
from support.compute import Case, seeds
from support.layouts import Blocked
from support.programs import ELEMENT_TYPES, Tile, dtype_of, random_bits, raw
from tilewright.runtime._arrays import numpy_dtype

NUMBERS = ELEMENT_TYPES[:-1]


def is_float(x):
    return "float" in x.dtype.name


def comparable(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64) if is_float(x) else x


def order_of(x, axis, descending):
    """numpy's stable order. Descending, equal elements still come in the order of their positions."""
    if not descending:
        return np.argsort(comparable(x), axis, kind="stable").astype(np.int32)
    return np.flip(x.shape[axis] - 1 - order_of(np.flip(x, axis), axis, False), axis)


def awkward(seed, shape, dtype):
    """Half random bits and half extremes, so there are ties, and zeros and NaNs of both signs."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if dtype == np.bool_:
        return random.random(shape) < 0.5
    bits = raw(random_bits(seed, shape, f"i{8 * dtype.itemsize}"))
    sign = 1 << 8 * dtype.itemsize - 1
    edges = [0, 1, sign - 1, sign - 2]
    if "float" in dtype.name:
        infinity = int(raw(np.array([np.inf]).astype(dtype))[0])
        edges += [infinity, infinity - 1, (infinity + 1) % sign]
    edges = np.array([edge | top for edge in edges for top in (0, sign)], bits.dtype)
    return np.where(random.random(shape) < 0.5, bits, random.choice(edges, shape)).view(dtype)


def check(x, axis, descending, values=None, indices=None):
    k = (indices if values is None else values).shape[axis]
    order = np.take(order_of(x, axis, descending), range(k), axis)
    expected = np.take_along_axis(x, order, axis)
    if indices is not None:
        np.testing.assert_array_equal(indices, order)
    if values is None:
        return
    np.testing.assert_array_equal(comparable(values), comparable(expected))
    if indices is not None:  # Even zeros have the sign of the element that the index names.
        np.testing.assert_array_equal(np.signbit(comparable(values)), np.signbit(comparable(expected)))
    elif k == x.shape[axis]:  # No bit is lost.
        np.testing.assert_array_equal(np.sort(raw(values), axis), np.sort(raw(x), axis))


def run_op(case, device, x, element, axis, k, descending, used, layout=None, **options):
    source = case.given(x, element, layout)
    shape = [k if dim == axis else extent for dim, extent in enumerate(x.shape)]
    layout, name = layout or case.layout(shape), f"%r{len(case.lines)}"
    results = {
        "values": Tile(f"{name}#0", shape, element, layout),
        "indices": Tile(f"{name}#1", shape, "i32", layout),
    }
    flags = " descending" * descending + " unsigned" * (x.dtype.kind == "u")
    types = ", ".join(tile.type for tile in results.values())
    case.lines.append(f"{name}:2 = tile.sort {source.name} axis {axis}{flags} : {source.type} to {types}")
    outputs = {}
    for which in used:
        case.expect(results[which], np.zeros(shape, x.dtype if which == "values" else np.int32))
        outputs[which] = case.checks.pop()[0]
    kernel = case.run(device, **options)
    check(x, axis, descending, **outputs)
    return kernel


USES = [("values",), ("values", "indices"), ("indices",)]


@seeds(66)
def test_any_layout(seed, device):
    case = Case(seed)
    shape, element = case.shape(2048), NUMBERS[seed % len(NUMBERS)]
    axis = case.rng.choice([int(np.argmax(shape)), case.rng.randrange(len(shape))])
    x = awkward(seed, shape, dtype_of(element))
    x = raw(x) if x.dtype.kind == "i" and case.rng.random() < 0.5 else x
    k = case.rng.choice(
        [shape[axis], case.rng.randint(1, shape[axis]), min(shape[axis], case.rng.randint(1, 8))]
    )
    run_op(case, device, x, element, axis, k, case.rng.random() < 0.5, USES[seed % 3])


@pytest.mark.parametrize("element", ["i8", "bf16", "f32"])
@pytest.mark.parametrize("used", USES[:2], ids="+".join)
def test_before_hopper(element, used, device):
    """These have no minimum of pairs, and may be slow with doubles."""
    x = awkward(0, (384,), dtype_of(element))
    kernel = run_op(Case(0, 2), device, x, element, 0, 384, False, used, target="sm_80")
    assert "16x2" not in kernel.asm["ptx"] and "lt.f64" not in kernel.asm["ptx"]


def test_steps_stay_in_threads(device):
    """1024 elements take 55 steps. In 32 registers a thread, each is one minimum or maximum an element."""
    x = awkward(0, (1024,), np.int32)
    kernel = run_op(Case(0, 1), device, x, "i32", 0, 1024, False, ["values"], Blocked([4], [32], [1], [0]))
    ptx = kernel.asm["ptx"]
    assert ptx.count("min.u32") == ptx.count("max.u32") == 55 * 16


@tw.kernel
def sorts(x, values, indices, SHAPE: tw.constexpr, axis: tw.constexpr, descending: tw.constexpr):
    at = (0,) * len(SHAPE)
    tile = x.load(at, SHAPE)
    values.store(at, tw.sort(tile, axis, descending=descending))
    indices.store(at, tw.argsort(tile, axis, descending=descending))


@tw.kernel
def picks(x, values, indices, SHAPE: tw.constexpr, k: tw.constexpr):
    at = (0,) * len(SHAPE)
    best, places = tw.topk(x.load(at, SHAPE), k)
    values.store(at, best)
    if indices is not None:
        indices.store(at, places)


DTYPES = [
    value.name for name in dir(tw.language) if isinstance(value := getattr(tw.language, name), tw.DType)
]


@pytest.mark.parametrize("name", DTYPES)
def test_every_type(name, device):
    x = awkward(1, (6, 40), numpy_dtype(name))
    for axis, descending in ((-1, False), (0, True)):
        values, indices = np.zeros_like(x), np.zeros(x.shape, np.int32)
        device.run(sorts, 1, x, values, indices, x.shape, axis, descending, num_warps=1)
        check(x, axis, descending, values=values)
        check(x, axis, descending, indices=indices)


@pytest.mark.parametrize(
    ("name", "shape", "k", "warps", "with_indices"),
    [
        ("float32", (8192,), 8192, 8, False),
        ("bfloat16", (4096,), 4096, 2, False),
        ("float32", (2048,), 2048, 4, True),
        ("float32", (8192,), 50, 8, True),
        ("bfloat16", (8192,), 32, 4, False),
        ("float16", (4, 768), 1, 4, True),
        ("float64", (3, 1024), 200, 4, True),
        ("int32", (125,), 7, 1, True),
        ("float32", (2, 1), 1, 4, True),
    ],
)
def test_topk(name, shape, k, warps, with_indices, device):
    x = np.random.default_rng(2).normal(0, 1000, shape).astype(numpy_dtype(name))
    values = np.zeros((*shape[:-1], k), x.dtype)
    indices = np.zeros(values.shape, np.int32) if with_indices else None
    device.run(picks, 1, x, values, indices, shape, k, num_warps=warps)
    check(x, -1, True, values, indices)


def test_smallest_along_columns(device):
    @tw.kernel
    def smallest(x, values, indices):
        values[:], indices[:] = tw.topk(x.load((0, 0), (96, 8)), 5, axis=0, descending=False)

    x = awkward(3, (96, 8), np.float32)
    values, indices = np.zeros((5, 8), np.float32), np.zeros((5, 8), np.int32)
    device.run(smallest, 1, x, values, indices)
    check(x, 0, False, values, indices)


def test_in_roles_and_loops(device):
    @tw.kernel(num_warps=8)
    def both(x, values, indices):
        def sorter():
            for row in range(tw.role_index(), x.shape[0], 2):
                values[row] = tw.sort(x[row].load(0, 512))

        def picker():
            for row in range(x.shape[0]):
                indices[row] = tw.topk(x[row].load(0, 512), 10)[1]

        tw.roles(tw.Role(sorter, warps=2, copies=2), tw.Role(picker, warps=4))

    x = awkward(4, (4, 512), np.float32)
    values, indices = np.zeros_like(x), np.zeros((4, 10), np.int32)
    device.run(both, 1, x, values, indices)
    check(x, 1, False, values=values)
    check(x, 1, True, indices=indices)


def test_after_a_scheduled_product(device):
    @tw.kernel
    def route(a, b, values, indices):
        scores = tw.zeros((64, 96))
        for k in range(0, a.shape[1], 64):
            scores = tw.dot(a.load((0, k), (64, 64)), b.load((k, 0), (64, 96)), scores)
        values[:], indices[:] = tw.topk(scores, 6)

    random = np.random.default_rng(5)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((64, 128), (128, 96)))
    values, indices = np.zeros((64, 6), np.float32), np.zeros((64, 6), np.int32)
    device.run(route, 1, a, b, values, indices)
    check(a.astype(np.float32) @ b.astype(np.float32), 1, True, values, indices)
    assert "wgmma" in route.compile(a, b, values, indices).asm["ptx"]


def in_an_epilogue(function):
    def body(x):
        tile = x.load(0, 32)
        with tw.elementwise("the activation", "one tile"):
            function(tile)

    return body


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: tw.sort(x[0]), "no axis -1 in 0 dimensions; pass a tile, not a scalar"),
        (lambda x: tw.sort(x), "is no tile or number"),
        (lambda x: tw.argsort(x.load(0, 32), 1), "no axis 1 in 1 dimensions; choose 0 to 0"),
        (lambda x: tw.sort(x.ptr + tw.arange(32)), "only numbers have an order"),
        (lambda x: tw.sort(x.load(0, 32), descending=x[0] > 0), "descending must be True or False"),
        (lambda x: tw.sort(x.load(0, 32), descending="no"), "descending must be True or False"),
        (lambda x: tw.topk(x.load(0, 32), 33), "k is 33, but axis 0 .* has 32 elements; choose 1 to 32"),
        (lambda x: tw.topk(x.load(0, 32), 0), "k is 0"),
        (lambda x: tw.topk(x.load(0, 32), None), "k must be an integer"),
        (lambda x: tw.topk(x.load(0, 32), x.shape[0]), "k must be known at compile time"),
        (
            lambda x: x.store(0, tw.sum(tw.sort(x.load(0, 3 * 257).reshape(3, 257)), 0)),
            "gives a thread 1536 elements, but the most is 1024",
        ),
        *(
            (in_an_epilogue(function), "sees only one tile at a time, so it cannot use a sort")
            for function in (tw.sort, tw.argsort, lambda tile: tw.topk(tile, 2))
        ),
    ],
)
def test_errors(body, message):
    @tw.kernel
    def wrong(x):
        body(x)

    with pytest.raises(tw.CompileError, match=rf"test_sort\.py:\d+:\d+: error: .*{message}"):
        wrong.compile(np.zeros(32, np.float32))
