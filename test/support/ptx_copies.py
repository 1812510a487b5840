"""Pieces of PTX for the simulator's tests of copies and mbarriers."""

import numpy as np
import pytest

from support.ptx import run
from tilewright import sim

SEEDS = range(3)
DATA = np.arange(1000, 1512, dtype=np.int32)
SYNC, CLUSTER_SYNC = "bar.sync 0;", "barrier.cluster.arrive; barrier.cluster.wait;"
OUTPUT = "ld.shared.b32 r0, [own]; st.global.b32 [mine], r0;"
NEIGHBOUR = "xor.b32 r0, own, 128; ld.shared.b32 r0, [r0]; st.global.b32 [mine], r0;"
SOURCE = "mad.wide.u32 x0, tid, 4, data;"
COPY = "cp.async.ca.shared.global [own], [x0], 4;"
COMMIT = "cp.async.commit_group;"
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = (
    "@first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 0}], [s]; "
    "cp.async.bulk.commit_group;"
)
FENCE = "fence.proxy.async.shared::cta;"
FILL = f"st.shared.b32 [own], tid; fence.proxy.async; {SYNC}"


def init(count, barrier="bar"):
    return f"@first mbarrier.init.shared.b64 [{barrier}], {count};"


def load(row=0, expected=512):
    return (
        f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {expected}; @first {LOAD} [s], [map, "
        f"{{0, {row}}}], [bar];"
    )


def simulate(body, **options):
    """`map` moves tiles of 128 words of `data`."""
    data = DATA.copy()
    args = {"data": data, "map": sim.TensorMap(data.reshape(16, 32), (4, 32))}
    return run(body, args=args, **options)[0], data


def twins(body, wrong, right, error, message, **options):
    for seed in SEEDS:
        with pytest.raises(error, match=message):
            simulate(body.replace("HOLE", wrong), seed=seed, **options)
        result = simulate(body.replace("HOLE", right), seed=seed, **options)
    return result
