"""Forms that move or multiply whole tiles. Each kernel starts with given bytes in shared memory."""

import zlib
from itertools import product

import ml_dtypes
import numpy as np

from support.conformance.case import HEADER, Case, Result
from support.conformance.values import operands
from tilewright import sim

DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "s8": np.int8, "u8": np.uint8,
    "u16": np.uint16, "u32": np.uint32, "s32": np.int32, "u64": np.uint64, "s64": np.int64,
    "f32ftz": np.float32, "tf32ftz": np.float32,
}  # fmt: skip
_REGISTERS = 136  # of input, and of output, for each thread
# Bounded, so that a wrong model of the byte count cannot hang a GPU.
_WAIT = """mov.u32 t, 0; again: mbarrier.test_wait.parity.shared.b64 q, [bar], 0; add.u32 t, t, 1;
    setp.lt.and.u32 q, t, 1000000, !q; @q bra again;"""
_FLUSH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
_MBARRIER = "mbarrier::complete_tx::bytes"


def _random(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def _bytes(random, size):
    return np.frombuffer(random.bytes(size), np.uint8).copy()


def _case(name, code, *, shared=None, registers=None, outputs=0, tensor=None, map_=None, blocks=1, view=None):
    """Runs `code` with the registers r0, r1, ... and shared memory loaded, and collects them afterwards.

    `s` is shared memory, `bar` an mbarrier of one arrival, `g` the tensor, `map` its descriptor and
    `first` true in thread 0. The result is the first `outputs` registers; with none, all memory.
    """
    shared = _bytes(_random(name), 8192) if shared is None else shared.view(np.uint8)
    registers = np.zeros((1, 128), np.uint32) if registers is None else registers
    tensor = np.zeros(16, np.uint8) if tensor is None else tensor
    dump = np.zeros((blocks, len(shared)), np.uint8)
    loads = " ".join(f"ld.global.b32 r{i}, [io+{512 * i}];" for i in range(len(registers)))
    stores = " ".join(f"st.global.b32 [io+{512 * i}], r{i};" for i in range(outputs))

    def each_chunk(label, statement):
        return f"""shl.b32 t, tid, 4; {label}: cvt.u64.u32 w, t; add.u32 u, s, t; {statement}
        add.u32 t, t, 2048; setp.lt.u32 q, t, {len(shared)}; @q bra {label};"""

    chunk = "{v0, v1, v2, v3}"
    copy_out = f"add.u64 w, w, to; ld.shared.v4.b32 {chunk}, [u]; st.global.v4.b32 [w], {chunk};"
    ptx = f"""{HEADER}.visible .entry tile(.param .align 64 .b8 descriptor[128], .param .u64 tensor,
        .param .u64 initial, .param .u64 final, .param .u64 registers) .reqntid 128 {{
    .reg .b32 r<{_REGISTERS}>, v<4>, s, bar, tid, rank, t, u; .reg .b64 g, map, from, to, io, w, x<20>;
    .reg .pred q, first;
    mov.u32 tid, %tid.x; setp.eq.u32 first, tid, 0; mov.u32 s, smem; add.u32 bar, s, {len(shared)};
    mov.u32 rank, %cluster_ctarank; mov.b64 map, descriptor; cvta.param.u64 map, map;
    ld.param.u64 g, [tensor]; ld.param.u64 from, [initial]; ld.param.u64 to, [final];
    ld.param.u64 io, [registers]; mad.wide.u32 io, tid, 4, io; mad.wide.u32 to, rank, {len(shared)}, to;
    {each_chunk("fill", f"add.u64 w, w, from; ld.global.v4.b32 {chunk}, [w]; st.shared.v4.b32 [u], {chunk};")}
    {loads} @first mbarrier.init.shared.b64 [bar], 1; fence.proxy.async;
    barrier.cluster.arrive; barrier.cluster.wait;
    {code}
    barrier.cluster.arrive; barrier.cluster.wait; {stores}
    {"" if outputs else each_chunk("dump", copy_out)}
    ret; }}"""

    def read():
        if view:
            return {name: view(registers[:outputs])}
        return {name: Result(registers[:outputs] if outputs else np.append(dump, tensor.view(np.uint8)))}

    args = [map_ or bytes(128), tensor, shared, dump, registers]
    return Case(ptx, blocks, args, read, 4, len(shared) + 8, blocks)


def _list(first, count, prefix="r"):
    return "{" + ", ".join(f"{prefix}{first + i}" for i in range(count)) + "}"


def _numbers(random, type_, words, rough=False):
    """Words of small whole numbers, whose sums are exact in any order; if `rough`, of any near 1."""
    dtype = np.dtype(DTYPES[type_])
    if dtype.kind in "iu":
        return _bytes(random, 4 * words).view(np.uint32)
    count = 4 * words // dtype.itemsize
    values = (
        (random.uniform(-2, 2, count) if rough else random.randint(-3, 4, count))
        .astype(dtype)
        .view(np.uint32)
    )
    return values | random.randint(1 << 13, size=words).astype(np.uint32) if type_ == "tf32" else values


def _rough_view(type_, tolerance):
    return lambda words: Result(words.view(DTYPES[type_]).astype(np.float64), absolute=tolerance)


def matrix():
    for count, flag in product((1, 2, 4), ("", ".trans")):
        suffix = f"sync.aligned.m8n8.x{count}{flag}.shared.b16"
        registers = _numbers(_random(suffix), "u32", 5 * 128).reshape(5, 128)
        registers[4] = 16 * _random(suffix).permutation(512)[:128]
        load = f"add.u32 t, s, r4; ldmatrix.{suffix} {_list(0, count)}, [t];"
        yield _case(f"ldmatrix.{suffix}", load, registers=registers.copy(), outputs=count)
        yield _case(
            f"stmatrix.{suffix}",
            f"add.u32 t, s, r4; stmatrix.{suffix} [t], {_list(0, count)};",
            registers=registers,
        )
    forms = [(16, k, d, "f16", "f16") for k, d in product((8, 16), ("f16", "f32"))]
    forms += [(16, k, "f32", t, t) for t, k in (("bf16", 8), ("bf16", 16), ("tf32", 4), ("tf32", 8))]
    forms += [(16, 32, "f32", *types) for types in product(("e4m3", "e5m2"), repeat=2)]
    forms += [
        (m, k, "s32", *types)
        for m, k in ((8, 16), (16, 16), (16, 32))
        for types in product(("s8", "u8"), repeat=2)
    ]
    for (m, k, d, a, b), variant in product(forms, (False, True)):
        opcode = (
            f"mma.sync.aligned.m{m}n8k{k}.row.col{'.satfinite' * (variant and d == 's32')}.{d}.{a}.{b}.{d}"
        )
        rough, random = variant and d != "s32", _random(opcode)
        counts = [n * np.dtype(DTYPES[t]).itemsize // 128 for n, t in ((m * 8, d), (m * k, a), (k * 8, b))]
        parts = [_numbers(random, t, 128 * n, rough) for n, t in zip(counts, (d, a, b), strict=True)]
        if d == "s32":
            parts[0][::2] = 0x7FFFF000
        lists = [_list(sum(counts[:i]), n) for i, n in enumerate(counts)]
        yield _case(
            opcode + " on rough values" * rough,
            f"{opcode} {lists[0]}, {lists[1]}, {lists[2]}, {lists[0]};",
            registers=np.concatenate(parts).reshape(-1, 128),
            outputs=counts[0],
            view=_rough_view(d, 2.0**-5 if d == "f16" else 2.0**-16) if rough else None,
        )
    for m, k in ((8, 4), (16, 4), (16, 8), (16, 16)):
        opcode, counts = f"mma.sync.aligned.m{m}n8k{k}.row.col.f64.f64.f64.f64", (m // 4, m * k // 32, k // 4)
        values = _random(opcode).uniform(-2, 2, (sum(counts), 128, 1)).view(np.uint32).transpose(0, 2, 1)
        lists = [_list(sum(counts[:i]), n, "x") for i, n in enumerate(counts)]
        code = " ".join(f"mov.b64 x{i}, {_list(2 * i, 2)};" for i in range(sum(counts)))
        code += f"{opcode} {lists[0]}, {lists[1]}, {lists[2]}, {lists[0]};"
        code += " ".join(f"mov.b64 {_list(2 * i, 2)}, x{i};" for i in range(counts[0]))
        yield _case(opcode, code, registers=values.reshape(-1, 128).copy(), outputs=2 * counts[0])


def _product(d, a, b, n, swizzle, from_registers=False, transposes=(0, 0), flags="1, 1, 1", rough=False):
    size = np.dtype(DTYPES[a]).itemsize
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k{32 // size}.{d}.{a}.{b}"
    name = (
        f"{opcode} swizzle {swizzle} registers {from_registers} transposes {transposes} flags {flags} "
        f"rough {rough}"
    )
    random, count = _random(name), n * np.dtype(DTYPES[d]).itemsize // 8
    shared = np.concatenate(
        [_numbers(random, a, 4096, rough), _numbers(random, b, 10240 if n > 64 else 4096, rough)]
    )
    registers = np.concatenate([_numbers(random, d, 128 * count, rough), _numbers(random, a, 512, rough)])
    code = ""
    for register, start, transposed in (("x0", 0, transposes[0]), ("x1", 16384, transposes[1])):
        leading, stride = (32 * swizzle, 8 * swizzle) if swizzle else (128, 384)
        # A step along k starts inside a swizzled row.
        start += 32 * (swizzle > 32 and not transposed)
        fields = leading >> 4 << 16 | stride >> 4 << 32 | (0, 128, 64, 32).index(swizzle) << 62
        code += f"add.u32 t, s, {start}; bfe.u32 t, t, 4, 14; cvt.u64.u32 {register}, t;"
        code += f"or.b64 {register}, {register}, {fields:#x};"
    rest = flags.split(", ")[: 1 if d == "s32" else 3] + [str(t) for t in transposes[from_registers:]] * (
        size == 2
    )
    code += f"""wgmma.fence.sync.aligned;
    {opcode} {_list(0, count)}, {_list(count, 4) if from_registers else "x0"}, x1, {", ".join(rest)};
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    # The tensor cores keep only about 14 bits of a sum of fp8 products.
    view = _rough_view(d, 2.0**-6 if size == 1 else 2.0**-16) if rough else None
    return _case(name, code, shared=shared, registers=registers.reshape(-1, 128), outputs=count, view=view)


def wgmma():
    swizzles = (0, 32, 64, 128)
    for swizzle, transposes in product(swizzles, product((0, 1), repeat=2)):
        yield _product("f32", "f16", "f16", 128, swizzle, transposes=transposes)
    types = [("f16", "f16", "f16"), ("f32", "bf16", "bf16"), ("f32", "tf32", "tf32")]
    types += [(d, *pair) for d in ("f16", "f32") for pair in product(("e4m3", "e5m2"), repeat=2)]
    types += [("s32", *pair) for pair in product(("s8", "u8"), repeat=2)]
    for index, (triple, from_registers) in enumerate(product(types, (False, True))):
        yield _product(*triple, (8, 24, 48)[index % 3], swizzles[index // 2 % 4], from_registers)
    yield _product("f32", "bf16", "bf16", 256, 128, True, (0, 1))
    for flags in ("0, 1, 1", "1, -1, 1", "1, 1, -1", "1, -1, -1"):
        yield _product("f32", "f16", "f16", 16, 128, flags=flags)
    for type_ in ("f16", "bf16", "tf32", "e4m3"):
        yield _product("f32", type_, type_, 8, 64, rough=True)


def _tma(kind, type_, shape, box, start, **options):
    name = f"TMA {kind} {type_} shape {shape} box {box} at {start} {options}"
    random, size = _random(name), np.dtype(DTYPES[type_]).itemsize
    padded = (*shape[:-1], shape[-1] + -shape[-1] % 16 + 16)
    tensor, shared = _bytes(random, size * int(np.prod(padded))).view(DTYPES[type_]).reshape(padded), None
    if kind not in ("load", "store", "multicast") or type_ == "tf32ftz":
        pattern = type_.removesuffix("ftz").replace("tf32", "f32")
        tensor[:, : box[1]] = operands(pattern, 0).astype(f"u{size}").view(tensor.dtype).reshape(box)
        shared = np.resize(operands(pattern, 1).astype(f"u{size}"), 8192 // size)
    map_ = sim.TensorMap(tensor[..., : shape[-1]], box, dtype=type_, **options)
    place, rank = f"[map, {{{', '.join(map(str, start[::-1]))}}}]", f"{len(shape)}d"
    steps = options.get("element_strides", [1] * len(box))
    expected = size * int(np.prod([-(-n // step) for n, step in zip(box, steps, strict=True)]))
    code = "add.u32 u, s, 128;" if kind in ("load", "store") and len(shape) == 3 else "mov.u32 u, s;"
    if kind in ("load", "multicast"):
        code += f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {expected};"
        code += "setp.eq.and.u32 q, rank, 0, first;"
        suffix, mask = (".multicast::cluster", ", 3") if kind == "multicast" else ("", "")
        code += f"@q cp.async.bulk.tensor.{rank}.shared::cluster.global.{_MBARRIER}{suffix}"
        code += f" [u], {place}, [bar]{mask};{_WAIT}"
    elif kind == "store":
        code += f"@first cp.async.bulk.tensor.{rank}.global.shared::cta.bulk_group {place}, [u]; {_FLUSH}"
    else:
        code += f"@first cp.reduce.async.bulk.tensor.{rank}.global.shared::cta.{kind}.tile.bulk_group"
        code += f" {place}, [u]; {_FLUSH}"
    return _case(name, code, shared=shared, tensor=tensor, map_=map_, blocks=2 if kind == "multicast" else 1)


def _map_built_on_the_device():
    fields = [("global_address", "b64", "g"), ("rank", "b32", 1), ("global_stride", "b64", "0, 160")]
    for name, values in {"box_dim": (32, 8), "global_dim": (44, 6), "element_stride": (1, 1)}.items():
        fields += [(name, "b32", f"{axis}, {value}") for axis, value in enumerate(values)]
    modes = {"elemtype": 10, "interleave_layout": 0, "swizzle_mode": 2, "fill_mode": 1}
    fields += [(name, "b32", value) for name, value in modes.items()]
    clear = "@q st.shared.b32 [u], 0; bar.sync 0;"
    code = f"setp.lt.u32 q, tid, 32; mad.lo.u32 u, tid, 4, s; {clear}"
    for name, type_, value in fields:
        code += f"@first tensormap.replace.tile.{name}.shared::cta.b1024.{type_} [s], {value};"
    code += f"""ld.param.u64 w, [registers]; add.u64 w, w, 127; and.b64 w, w, -128;
        @q tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [w], [s], 128; @q fence.proxy.tensormap::generic.acquire.gpu [w], 128; bar.sync 0; {clear}
        @first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512;
        @first cp.async.bulk.tensor.2d.shared::cluster.global.{_MBARRIER} [s+1024], [w, {{16, 1}}], [bar];"""
    name = "TMA load through a map built on the device"
    return _case(name, code + _WAIT, tensor=_bytes(_random(name), 960))


def tma():
    for kind in ("load", "store"):
        for swizzle in (0, 32, 64, 128):
            yield _tma(kind, "f16", (21, 75), (16, (swizzle or 48) // 2), (8, 64), swizzle=swizzle)
            yield _tma(kind, "u32", (3, 9, 40), (2, 8, (swizzle or 16) // 4), (1, 2, 4), swizzle=swizzle)
        yield _tma(kind, "u8", (466,), (64,), (448,))
        yield _tma(kind, "f64", (3, 2, 5, 7), (2, 2, 4, 4), (2, 0, 3, 4))
        yield _tma(kind, "u16", (2, 3, 2, 5, 16), (2, 2, 1, 3, 16), (0, 1, 1, 1, 0))
        yield _tma(kind, "f16", (16, 64), (8, 16), (0, 8), swizzle=128)
        yield _tma(kind, "f32", (16, 16), (7, 8), (1, 4), element_strides=(3, 1))
    yield _tma("load", "u8", (9, 50), (8, 64), (-3, -16), swizzle=64)
    yield _tma("multicast", "bf16", (32, 64), (16, 64), (8, 0), swizzle=128)
    for type_ in ("f16", "bf16", "f32", "f64", "tf32", "f32ftz"):
        yield _tma("load", type_, (30, 29), (32, 32), (0, 0), fill="nan")
    yield _tma("load", "tf32ftz", (32, 29), (32, 32), (0, 0))
    yield _map_built_on_the_device()


_REDUCTIONS = [
    *product(["add"], ("u32", "s32", "u64", "f16", "bf16", "f32")),
    *product(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    *product(("inc", "dec"), ["u32"]),
    *product(("and", "or", "xor"), ("u32", "u64")),
]


def tma_reduce():
    for op, type_ in [*_REDUCTIONS, ("add", "f32ftz")]:
        yield _tma(op, type_, (32, 29), (32, 32), (0, 0))


def bulk():
    for op, type_ in _REDUCTIONS:
        word = f"u{np.dtype(DTYPES[type_]).itemsize}"
        suffix = f"{op}.b{type_[1:]}" if op in ("and", "or", "xor") else f"{op}.{type_}"
        suffix = suffix.replace("add.", "add.noftz.") if type_.endswith("f16") else suffix
        opcode, tensor = (
            f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{suffix}",
            operands(type_, 0).astype(word),
        )
        code = f"@first {opcode} [g], [s], {tensor.nbytes}; {_FLUSH}"
        yield _case(opcode, code, shared=operands(type_, 1).astype(word), tensor=tensor)
    expect = "@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 208;"
    load = f"cp.async.bulk.shared::cluster.global.{_MBARRIER}"
    own = "mad.wide.u32 w, tid, 16, g; mad.lo.u32 u, tid, 32, s;"
    programs = {
        "bulk load": f"{expect} @first {load} [s+48], [g+16], 208, [bar]; {_WAIT}",
        "bulk multicast": f"""{expect} setp.eq.and.u32 q, rank, 1, first;
            @q {load}.multicast::cluster [s+48], [g+16], 208, [bar], 3; {_WAIT}""",
        "bulk store": f"@first cp.async.bulk.global.shared::cta.bulk_group [g+32], [s+16], 80; {_FLUSH}",
        "bulk between blocks": f"""{expect} xor.b32 t, rank, 1; mapa.shared::cluster.u32 u, s, t;
            mapa.shared::cluster.u32 v0, bar, t; mad.lo.u32 t, rank, 256, s;
            @first cp.async.bulk.shared::cluster.shared::cta.{_MBARRIER} [u+1024], [t], 208, [v0]; {_WAIT}""",
        "remote store and arrival between blocks": f"""xor.b32 t, rank, 1; mapa.shared::cluster.u32 u, s, t;
            mapa.shared::cluster.u32 v0, bar, t; @first st.shared::cluster.v2.u32 [u], {{u, s}};
            @first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [v0]; {_WAIT}""",
        "st.async between blocks": f"""@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024;
            xor.b32 t, rank, 1; mapa.shared::cluster.u32 u, s, t; mapa.shared::cluster.u32 v0, bar, t;
            mad.lo.u32 u, tid, 16, u; st.async.shared::cluster.{_MBARRIER}.v2.b32 [u], {{tid, rank}}, [v0];
            {_WAIT}""",
        "cp.async ignoring its source": f"""{own} setp.lt.u32 q, tid, 50;
            cp.async.cg.shared.global [u], [w], 16, q; cp.async.wait_all;""",
        "cp.async on an mbarrier": f"""{own} cp.async.ca.shared.global [u], [w], 8;
            cp.async.mbarrier.arrive.shared.b64 [bar]; bar.sync 0;
            @first mbarrier.arrive.shared.b64 _, [bar]; {_WAIT}""",
    }
    for mode, size in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        programs[f"cp.async.{mode} of {size} bytes with zero fill"] = f"""{own} rem.u32 t, tid, {size + 1};
            cp.async.{mode}.shared.global [u], [w], {size}, t;
            cp.async.commit_group; cp.async.wait_group 0;"""
    for name, code in programs.items():
        blocks = 2 if "multicast" in name or "blocks" in name else 1
        yield _case(name, code, tensor=_bytes(_random(name), 2048), blocks=blocks)


FAMILIES = {family.__name__: family for family in (matrix, wgmma, tma, tma_reduce, bulk)}
