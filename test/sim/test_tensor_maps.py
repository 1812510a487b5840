"""Tensor maps that a kernel writes: their fences, and the time for which a copy needs its map."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from support.conformance.driver import Gpu
from support.ptx import SHARED_BYTES, kernel, only, run, wait
from support.ptx_copies import DATA, FILL, OUTPUT, SEEDS, STORE, SYNC, init, load
from tilewright import sim

EDIT = "@first tensormap.replace.tile.global_dim.global.b1024.b32 [table], 1, 3;"
RELEASE = "@first fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [table], 128;"
LOAD = load().replace("map,", "table,")
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"


def simulate(body, **options):
    data = DATA.copy()
    table = sim.TensorMap(data.reshape(16, 32), (4, 32)).to_array()
    args = {"data": data, "table": table, "spare": table.copy()}
    return run(f"{init(1)} {SYNC} {body}", args=args, **options)[0]


def loads(*steps):
    return f"{' '.join(steps)} {LOAD} {wait()} {OUTPUT}"


COPY_IN = only("eq warp, 1", "mul.wide.u32 x0, lane, 4; add.u64 x1, x0, spare; ld.global.b32 r0, [x1];"
               "add.u64 x1, x0, table; st.global.b32 [x1], r0;")  # fmt: skip
OTHER_WARP = only("eq warp, 2", ACQUIRE)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ((EDIT, RELEASE, "@first " + ACQUIRE), 3),
        ((EDIT, RELEASE, SYNC, OTHER_WARP, SYNC), 3),
        ((COPY_IN, SYNC, RELEASE, "@first " + ACQUIRE), 4),
        ((), 4),  # Only the host has written it.
    ],
)
def test_fenced_map(steps, rows, seed):
    assert simulate(loads(*steps), seed=seed).tolist() == [*DATA[: 32 * rows], *[0] * (128 - 32 * rows)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((EDIT, RELEASE), "has not acquired it since the write at .*tensormap.replace"),
        ((ACQUIRE, SYNC, EDIT, RELEASE), "has not acquired it"),
        ((EDIT, RELEASE, SYNC, OTHER_WARP), "has not acquired it"),
        ((EDIT, RELEASE, OTHER_WARP, SYNC), "has not acquired it"),
        ((EDIT, ACQUIRE), "was not released before the acquire"),
        ((EDIT, ACQUIRE, RELEASE), "was not released before the acquire"),
        ((COPY_IN, RELEASE, SYNC, ACQUIRE), "the write at .*st.global.* was not released"),
    ],
)
def test_missing_fence(steps, message, seed):
    with pytest.raises(sim.RaceError, match=message):
        simulate(loads(*steps), seed=seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_map_edited_while_a_copy_uses_it(seed):
    store = f"{FILL} {STORE.replace('map,', 'table,')}"
    for body, remedy in [
        (f"{LOAD} {EDIT} {wait()}", "wait for its mbarrier, or let"),
        (f"{DRAIN} {LOAD} cp.async.bulk.wait_group.read 0; {EDIT} {wait()}", "wait for its mbarrier, or let"),
        (f"{LOAD} {SYNC} {only('eq warp, 0', wait())} {COPY_IN} {wait()}", "wait for its mbarrier, or let"),
        (f"{store} {EDIT} {DRAIN}", "let its thread run"),
        (f"{store} cp.async.bulk.wait_group.read 1; {EDIT} {DRAIN}", "let its thread run"),
    ]:
        with pytest.raises(
            sim.RaceError, match=f"changes the tensor map .* may still read it. First {remedy}"
        ):
            simulate(body, seed=seed)
    for body in [
        f"{LOAD} {wait()} {EDIT}",
        f"{LOAD} {DRAIN} {EDIT} {wait()}",
        f"{LOAD} {SYNC} {wait()} {COPY_IN}",
        f"{store} {DRAIN} {EDIT}",
    ]:
        simulate(body, seed=seed)


def rebuilt_under_loads(count):
    """Each load goes through the same 128 bytes, which are rewritten as soon as the model allows."""
    replace = "@first tensormap.replace.tile.{}.shared::cta.b1024.{} [s+16384], {};".format
    fields = {"rank": ["1"], "box_dim": ["0, 32", "1, 4"], "element_stride": ["0, 1", "1, 1"]}
    fields |= {"global_dim": ["0, 32"], "elemtype": ["3"]}
    steps = ["st.shared.b32 [own+16384], 0; bar.warp.sync -1;", replace("global_stride", "b64", "0, 128")]
    steps += [replace(name, "b32", operands) for name, each in fields.items() for operands in each]
    steps.append(f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {512 * count};")
    for i in range(count):
        steps += [
            f"add.u64 x0, data, {128 * (i % 12)};",
            replace("global_address", "b64", "x0"),
            replace("global_dim", "b32", f"1, {1 + i % 4}"),
            f"{DRAIN} bar.warp.sync -1;",
            "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [table], "
            f"[s+16384], 128; {ACQUIRE} {DRAIN} bar.warp.sync -1;",
            "@first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
            f"[s+{512 * i}], [table, {{0, 0}}], [bar];",
        ]
    reads = (f"ld.shared.b32 r0, [own+{512 * i}]; st.global.b32 [mine+{512 * i}], r0;" for i in range(count))
    body = f"{init(1)} {SYNC} {only('eq warp, 0', ' '.join(steps))} {wait()} {' '.join(reads)}"
    return kernel(body, ("out", "data", "table"))


def test_a_wait_for_reads_frees_the_map_of_a_load(device):
    count, table = 24, np.zeros(256, np.uint8)
    out, data = np.zeros((count, 4, 32), np.int32), DATA.copy().reshape(16, 32)
    table = table if device.is_gpu else table[-table.ctypes.data % 128 :]
    launch = Gpu().run if device.is_gpu else sim.run
    launch(rebuilt_under_loads(count), 1, [out, data, table], 4, SHARED_BYTES + 256)
    expected = np.zeros_like(out)
    for i in range(count):
        expected[i, : 1 + i % 4] = data[i % 12 :][: 1 + i % 4]
    np.testing.assert_array_equal(out, expected)


@triton.jit
def double_groups(x, out, ends, count):
    start = 0
    for group in range(count):
        stop = tl.load(ends + group)
        source = tl.make_tensor_descriptor(x + 32 * start, [stop - start, 32], [32, 1], [16, 32])
        target = tl.make_tensor_descriptor(out + 32 * start, [stop - start, 32], [32, 1], [16, 32])
        tile = source.load([16 * tl.program_id(0), 0])
        target.store([16 * tl.program_id(0), 0], 2 * tile)
        start = stop


def test_tritons_descriptors_in_a_loop(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = {"x": "*fp32", "out": "*fp32", "ends": "*i32", "count": "i32"}
    compiled = triton.compile(triton.compiler.ASTSource(double_groups, types), GPUTarget("cuda", 90, 32))
    x, ends = np.arange(50 * 32, dtype=np.float32).reshape(50, 32), np.array([5, 36, 37, 47], np.int32)
    out, facts = np.zeros_like(x), compiled.metadata
    scratch = np.zeros(2 * facts.global_scratch_size + 128, np.uint8)
    args = [x, out, ends, 4, scratch[-scratch.ctypes.data % 128 :], None]
    sim.run(compiled.asm["ptx"], 2, args, facts.num_warps, facts.shared)
    np.testing.assert_array_equal(out, np.pad(2 * x[:47], ((0, 3), (0, 0))))
