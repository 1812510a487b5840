"""Shared-memory access patterns, for comparing the bank model with the GPU's counters."""

from itertools import product

import numpy as np

from support.conformance.case import HEADER, Case

REPEATS = 64
_ACCESSES = {
    "ld.u8": (1, "ld.shared.u8 r0, [at];"),
    "ld.b16": (2, "ld.shared.u16 r0, [at];"),
    "ld.b32": (4, "ld.shared.b32 r0, [at];"),
    "ld.v2": (8, "ld.shared.v2.b32 {r0, r1}, [at];"),
    "ld.v4": (16, "ld.shared.v4.b32 {r0, r1, r2, r3}, [at];"),
    "st.b16": (2, "st.shared.u16 [at], i;"),
    "st.b32": (4, "st.shared.b32 [at], i;"),
    "st.v2": (8, "st.shared.v2.b32 [at], {i, i};"),
    "st.v4": (16, "st.shared.v4.b32 [at], {i, i, i, i};"),
    "ldmatrix.x2": (16, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r0, r1}, [at];"),
    "ldmatrix.x4": (16, "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {r0, r1, r2, r3}, [at];"),
    "stmatrix.x4": (16, "stmatrix.sync.aligned.m8n8.x4.shared.b16 [at], {i, i, i, i};"),
}
_LANE = np.arange(32)
# In units of the access's size.
_PATTERNS = {
    **{f"stride {n}": n * _LANE for n in (1, 2, 3, 8, 32)},
    "swizzled": _LANE % 8 * 8 + (_LANE // 8 ^ _LANE % 8),
    "interleaved": _LANE % 4 * 8 + _LANE // 4,
    "random": np.random.RandomState(0).permutation(512)[:32],
    "one place": 0 * _LANE,
    "pairs": _LANE // 2,
    "pairs, stride 2": _LANE // 2 * 2,
    "pairs two apart": _LANE // 4 * 2 + _LANE % 2,
    "pairs four apart": _LANE // 8 * 4 + _LANE % 4,
    "pairs in one half": np.where(_LANE < 16, _LANE // 2, _LANE),
    "pairs, stride 8": _LANE // 2 * 8,
    "repeats of 8": _LANE % 8,
}


def cases(repeats=REPEATS):
    """One warp makes the same access `repeats` times. `zero` keeps ptxas from dropping any."""
    for (access, (size, code)), (pattern, units) in product(_ACCESSES.items(), _PATTERNS.items()):
        ptx = f"""{HEADER}.visible .entry banks(.param .u64 offsets, .param .u32 nought) .reqntid 32 {{
        .reg .b32 r<4>, at, i, sum, zero; .reg .b64 p; .reg .pred q;
        ld.param.u64 p, [offsets]; ld.param.u32 zero, [nought]; mov.u32 i, %tid.x; mad.wide.u32 p, i, 4, p;
        ld.global.u32 at, [p]; mov.u32 i, smem; add.u32 at, at, i;
        mov.u32 i, 0; mov.u32 sum, 0; mov.u32 r0, 0; mov.u32 r1, 0; mov.u32 r2, 0; mov.u32 r3, 0;
        again: {code} bar.warp.sync -1;
        lop3.b32 sum, sum, r0, r1, 0x96; lop3.b32 sum, sum, r2, r3, 0x96;
        add.u32 at, at, zero; add.u32 i, i, 1; setp.lt.u32 q, i, {repeats}; @q bra again;
        setp.ne.u32 q, zero, 0; @q st.global.u32 [p], sum; ret; }}"""
        yield f"{access} {pattern}", Case(ptx, 1, [(size * units).astype(np.uint32), 0], dict, 1, 16384)
