"""Takes out of our PTX what the compiler adds to keep PTX's rules. The simulator must object."""

import re

import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime._simulation import prepare_simulation


@tw.kernel
def refill(x, out):
    buffer, landed = tw.shared((32, 32), x.dtype), tw.Mbarrier()
    for i in range(x.shape[0] // 32):
        landed.arrive(expect=buffer.nbytes)
        tw.tma_load(x, (32 * i, 0), buffer, landed)
        landed.wait(i)
        out.store((32 * i, 0), buffer.load())


@tw.kernel
def remake(x, out):
    for i in range(x.shape[0] // 32):
        buffer, landed = tw.shared((32, 32), x.dtype), tw.Mbarrier()
        landed.arrive(expect=buffer.nbytes)
        tw.tma_load(x, (32 * i, 0), buffer, landed)
        landed.wait(0)
        out.store((32 * i, 0), buffer.load())


@tw.kernel
def read_matrices(x, out):
    buffer = tw.shared((32, 32), x.dtype)
    tw.async_load(x, (0, 0), buffer)
    tw.async_wait()
    out.store((0, 0), buffer.load())


@pytest.mark.parametrize(
    ("kernel", "shape", "last", "error", "words"),
    [
        (refill, (64, 32), r"fence\.proxy\.async", tw.sim.RaceError, "let the readers run"),
        (remake, (64, 32), r"mbarrier\.inval", tw.sim.AccessError, "initialised again"),
        (read_matrices, (31, 31), r"bar\.warp\.sync", tw.sim.RaceError, "ldmatrix"),
    ],
    ids=["fence", "inval", "warp barrier"],
)
def test_a_deleted_instruction_is_reported(kernel, shape, last, error, words):
    x, out = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), np.zeros(shape, np.float32)
    compiled = kernel.compile(x, out)

    def run(ptx):
        _, arguments, options = prepare_simulation(compiled, (1, 1, 1), (x, out))
        tw.sim.run(ptx, 1, arguments, **options)

    run(ptx := compiled.asm["ptx"])
    np.testing.assert_array_equal(out, x)
    *_, found = re.finditer(rf"(@\S+\s+)?{last}[^;]*;", ptx)
    with pytest.raises(error, match=words):
        run(ptx[: found.start()] + ptx[found.end() :])


def test_an_arrival_does_not_release_global_memory_to_another_block():
    @tw.kernel(cluster_size=2)
    def hand_over(box, out, joins: tw.constexpr):
        ready = tw.Mbarrier(cluster=True)
        if tw.cluster_rank() == 0:
            box.store(0, tw.arange(128))
            ready.arrive(block=1)
        if joins:
            tw.cluster_barrier()
        if tw.cluster_rank() == 1:
            ready.wait(0)
            out.store(0, box.load(0, 128))

    box, out = np.zeros((2, 128), np.int32)
    with pytest.raises(tw.sim.RaceError, match="releases only its own block's shared memory"):
        hand_over.simulate[2](box, out, False)
    hand_over.simulate[2](box, out, True)
    assert out.tolist() == list(range(128))
