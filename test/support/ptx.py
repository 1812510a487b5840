"""Small PTX kernels for the simulator's tests."""

import numpy as np

from tilewright import sim

SHARED_BYTES = 32768


def kernel(body, params=("out",), directives="", before=""):
    """A kernel around `body`. Each parameter is a pointer in a register of its name, or `map` a tensor map.

    Also set are tid, lane, warp, block (its index), rank (in the cluster), s (shared memory), own (the
    thread's word in it), bar (room for mbarriers after it) and `first` (true in thread 0). With `out`,
    `mine` points to the thread's word there. r0..., x0... and p0... are free.
    """
    pointers = [name for name in params if name != "map"]
    declared = [f".param .u64 {n}_" if n != "map" else ".param .align 64 .b8 map_[128]" for n in params]
    loads = [f".reg .b64 {name}; ld.param.u64 {name}, [{name}_];" for name in pointers]
    loads += [".reg .b64 map; cvta.param.u64 map, map_;"] * ("map" in params)
    loads += [".reg .b64 mine; mad.wide.u32 mine, tid, 4, out;"] * ("out" in params)
    return f""".version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
{before}
.visible .entry test({", ".join(declared)}) {directives} {{
    .reg .b32 r<64>, tid, lane, warp, block, rank, s, own, bar; .reg .b64 x<8>; .reg .pred p<8>, first;
    mov.u32 tid, %tid.x; and.b32 lane, tid, 31; shr.u32 warp, tid, 5; setp.eq.u32 first, tid, 0;
    mov.u32 block, %ctaid.x; mov.u32 rank, %cluster_ctarank;
    mov.u32 s, smem; mad.lo.u32 own, tid, 4, s; add.u32 bar, s, {SHARED_BYTES};
    {" ".join(loads)}
    {body}
    ret;
}}"""


def run(body, num_warps=4, grid=1, args=None, directives="", before="", **options):
    """Runs `body` with `out` and any further `args`. Returns `out` (a word a thread) and the report."""
    args = {"out": np.zeros(32 * num_warps, np.int32), **(args or {})}
    ptx = kernel(body, tuple(args), directives, before)
    report = sim.run(
        ptx, grid, list(args.values()), num_warps, SHARED_BYTES + 256, names=list(args), **options
    )
    return args["out"], report


def wait(barrier="bar", parity=0):
    attempt = f"mbarrier.try_wait.parity.shared.b64 done, [{barrier}], {parity};"
    return f"{{ .reg .pred done; again: {attempt} @!done bra again; }}"


def only(condition, body):
    """`body`, in the threads where a comparison such as "eq warp, 0" holds."""
    test, operands = condition.split(" ", 1)
    return f"{{ .reg .pred go; setp.{test}.u32 go, {operands}; @!go bra skip; {{ {body} }} skip: }}"
