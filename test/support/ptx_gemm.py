"""A warp-specialised GEMM in plain PTX: a TMA producer, two consumer warpgroups, tiles of 128 x N x 64."""

import numpy as np

from support.ptx import only, wait
from tilewright import sim

STAGES = 3
_DESCRIPTOR = 1 << 62 | 64 << 32  # a swizzle of 128 bytes, with 8 rows in 1024
_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def gemm_ptx(n):
    stage_bytes = (128 + n) * 128
    accumulator = "{" + ", ".join(f"d{i}" for i in range(n // 2)) + "}"
    slot = f"""rem.u32 stage, k, {STAGES}; div.u32 phase, k, {STAGES}; and.b32 phase, phase, 1;
        mad.lo.u32 full, stage, 16, bar; add.u32 empty, full, 8; mad.lo.u32 tile, stage, {stage_bytes}, s;"""
    next_trip = "add.u32 k, k, 1; setp.lt.u32 p, k, trips; @p bra loop;"
    producer = f"""loop: {slot} xor.b32 phase, phase, 1; {wait("empty", "phase")}
        mbarrier.arrive.expect_tx.shared.b64 _, [full], {stage_bytes}; mul.lo.u32 t, k, 64;
        {_LOAD} [tile], [a, {{t, row}}], [full]; {_LOAD} [tile+16384], [b, {{t, 0}}], [full]; {next_trip}"""
    products = "".join(
        f"""add.u64 x, left, {2 * step}; add.u64 y, right, {2 * step}; setp.ne.u32 p, k, {-1 if step else 0};
        wgmma.mma_async.sync.aligned.m64n{n}k16.f32.f16.f16 {accumulator}, x, y, p, 1, 1, 0, 0;"""
        for step in range(4)
    )
    stores = "".join(
        f"st.global.v2.f32 [out+{4 * (8 * n * (i >> 1 & 1) + 8 * (i >> 2))}], {{d{i}, d{i + 1}}};"
        for i in range(0, n // 2, 2)
    )
    release = only("eq member, 0", "setp.ne.u32 p, k, 0; @p mbarrier.arrive.shared.b64 _, [previous];")
    consumer = f"""setmaxnreg.inc.sync.aligned.u32 232; mov.u32 previous, 0;
        loop: {slot} {wait("full", "phase")}
        mad.lo.u32 t, group, 8192, tile; bfe.u32 t, t, 4, 14; cvt.u64.u32 left, t;
        or.b64 left, left, {_DESCRIPTOR};
        add.u32 t, tile, 16384; bfe.u32 t, t, 4, 14; cvt.u64.u32 right, t; or.b64 right, right, {_DESCRIPTOR};
        wgmma.fence.sync.aligned; {products} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;
        {release} mov.u32 previous, empty; {next_trip}
        wgmma.wait_group.sync.aligned 0;
        shr.u32 t, tid, 5; mad.lo.u32 row, t, 16, row; bfe.u32 t, tid, 2, 3; add.u32 row, row, t;
        mad.wide.u32 out, row, {4 * n}, out; and.b32 t, tid, 3; mad.wide.u32 out, t, 8, out; {stores}"""
    barriers = "".join(f"mbarrier.init.shared.b64 [bar+{8 * i}], {1 + i % 2};" for i in range(2 * STAGES))
    return f""".version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.entry gemm(.param .align 64 .b8 a_[128], .param .align 64 .b8 b_[128], .param .u64 out_, .param .u32 trips_)
.reqntid 384 .minnctapersm 1 {{
    .reg .b32 d<{n // 2}>, tid, group, member, row, s, bar, k, trips, stage, phase;
    .reg .b32 full, empty, previous, tile, t;
    .reg .b64 a, b, out, left, right, x, y; .reg .pred p;
    cvta.param.u64 a, a_; cvta.param.u64 b, b_; ld.param.u64 out, [out_]; ld.param.u32 trips, [trips_];
    mov.u32 tid, %tid.x; shr.u32 group, tid, 7; and.b32 member, tid, 127; mov.u32 k, 0;
    mov.u32 row, %ctaid.x; shl.b32 row, row, 7; mov.u32 s, smem; add.u32 bar, s, {STAGES * stage_bytes};
    {only("eq tid, 0", barriers)} bar.sync 0;
    {only("eq group, 2", "setmaxnreg.dec.sync.aligned.u32 40;" + only("eq member, 0", producer) + "ret;")}
    {consumer}
    ret;
}}"""


def gemm(ptx, a, b, **options):
    """a @ b.T, and the report."""
    out, n = np.zeros((len(a), len(b)), np.float32), len(b)
    args = [
        sim.TensorMap(a, (128, 64), swizzle=128),
        sim.TensorMap(b, (n, 64), swizzle=128),
        out,
        -(-a.shape[1] // 64),
    ]
    return out, sim.run(ptx, len(a) // 128, args, shared_bytes=STAGES * ((128 + n) * 128 + 16), **options)
