"""Forms that compute one thread's registers: each runs on 1024 sets of operands."""

from itertools import product
from typing import NamedTuple

import ml_dtypes
import numpy as np

from support.conformance.case import HEADER, Case, Result
from support.conformance.values import COUNT, operands, width

BITS, SIGNED, UNSIGNED = ("b16", "b32", "b64"), ("s16", "s32", "s64"), ("u16", "u32", "u64")
INTEGERS, HALVES = SIGNED + UNSIGNED, ("f16", "f16x2", "bf16", "bf16x2")
MODES = ("rn", "rz", "rm", "rp")
_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


class Form(NamedTuple):
    """`code` computes d from a, b, c and e. `g` and `s` point to 8 bytes of global and shared memory."""

    code: str
    result: str
    sources: tuple[str, ...]
    relative: float = 0.0
    absolute: float = 0.0


def plain(opcode, result, *sources, **tolerance):
    return Form(f"{opcode} d, {', '.join('abce'[: len(sources)])};", result, sources, **tolerance)


def uniform(pattern, arity, *choices, **tolerance):
    """A form for each choice of words, the last of which is the type of every operand."""
    return [
        plain(pattern.format(*words), *[words[-1]] * (arity + 1), **tolerance) for words in product(*choices)
    ]


def integer():
    yield from uniform("{}.{}", 2, ("add", "sub", "mul.lo", "mul.hi", "div", "rem", "min", "max"), INTEGERS)
    yield from uniform("{}.{}", 3, ("mad.lo", "mad.hi", "sad"), INTEGERS)
    yield from uniform("{}.{}", 1, ("abs", "neg"), SIGNED)
    yield from uniform("{}.{}", 2, ("add.sat", "sub.sat", "min.relu", "max.relu"), ["s32"])
    yield from uniform("{}.{}", 2, ("add", "min", "max"), ("u16x2", "s16x2"))
    yield from uniform("mul24.{}.{}", 2, ("lo", "hi"), ("u32", "s32"))
    yield from uniform("mad24.{}.{}", 3, ("lo", "hi"), ("u32", "s32"))
    yield plain("mad.hi.sat.s32", *["s32"] * 4)
    for t in ("u16", "s16", "u32", "s32"):
        wide = f"{t[0]}{2 * width(t)}"
        yield from (plain(f"mul.wide.{t}", wide, t, t), plain(f"mad.wide.{t}", wide, t, t, wide))
    for op, a, b in product(("dp4a", "dp2a.lo", "dp2a.hi"), ("u32", "s32"), ("u32", "s32")):
        yield plain(f"{op}.{a}.{b}", "b32", "b32", "b32", "b32")
    for t, op in product(("u32", "s32", "u64"), ("add", "sub")):
        yield Form(f"{op}.cc.{t} d, a, b; {op}c.cc.{t} d, c, a; {op}c.{t} d, d, b;", t, (t,) * 3)
    for t in ("u32", "u64"):
        yield Form(f"mad.lo.cc.{t} d, a, b, c; madc.hi.cc.{t} d, a, b, d; addc.{t} d, d, 0;", t, (t,) * 3)


def bits():
    yield from uniform("{}.{}", 2, ("and", "or", "xor"), ("pred", *BITS))
    yield from uniform("{}.{}", 1, ("not", "mov"), ("pred", *BITS))
    yield from uniform("cnot.{}", 1, BITS)
    yield from (
        Form(f"lop3.b32 d, a, b, c, {table};", "b32", ("b32",) * 3) for table in (0x80, 0xE8, 0x96, 0x1B)
    )
    yield from (plain(f"shl.{t}", t, t, "count") for t in BITS)
    yield from (plain(f"shr.{t}", t, t, "count") for t in BITS + INTEGERS)
    for side, mode in product("lr", ("clamp", "wrap")):
        yield plain(f"shf.{side}.{mode}.b32", "b32", "b32", "b32", "count")
    for t in ("b32", "b64"):
        yield from (plain(f"popc.{t}", "u32", t), plain(f"clz.{t}", "u32", t), plain(f"brev.{t}", t, t))
        yield plain(f"bfi.{t}", t, t, t, "byte", "byte")
    for t in ("u32", "s32", "u64", "s64"):
        yield from (plain(f"bfind.{t}", "u32", t), plain(f"bfind.shiftamt.{t}", "u32", t))
        yield plain(f"bfe.{t}", t, t, "byte", "byte")
    for mode in ("clamp", "wrap"):
        yield plain(f"bmsk.{mode}.b32", "b32", "count", "count")
        yield from (plain(f"szext.{mode}.{t}", t, t, "count") for t in ("u32", "s32"))
    for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"):
        yield plain(f"prmt.b32{mode}", *["b32"] * 4)
    yield from (Form(f"mov.b{2 * width(t)} d, {{a, b}};", f"b{2 * width(t)}", (t, t)) for t in ("b16", "b32"))
    yield Form("mov.b64 d, {a, b, c, e};", "b64", ("b16",) * 4)
    yield from (Form("mov.b32 {_, d}, a;", "b16", ("b32",)), Form("mov.b64 {d, _}, a;", "b32", ("b64",)))
    yield from (plain(f"selp.{t}", t, t, t, "pred") for t in (*BITS, "f32"))
    yield from (
        plain(f"slct{f}.b32.{t}", "b32", "b32", "b32", t)
        for f, t in (("", "s32"), ("", "f32"), (".ftz", "f32"))
    )


def floating():
    flags = ("", ".ftz", ".sat", ".ftz.sat")
    for names, arity in ((("add", "sub", "mul"), 2), (("fma",), 3)):
        yield from uniform("{}.{}{}.{}", arity, names, MODES, flags, ["f32"])
        yield from uniform("{}.{}.{}", arity, names, MODES, ["f64"])
        yield from uniform("{}.rn{}.{}", arity, names, flags, HALVES[:2])
        yield from uniform("{}.rn.{}", arity, names, HALVES[2:])
    yield from uniform("{}.{}", 2, ("add", "mul"), ("f32", "f64", *HALVES))
    yield from uniform("mad.rn.{}", 3, ("f32", "f64"))
    yield from uniform("fma.rn.relu.{}", 3, HALVES)
    for names, arity in ((("div",), 2), (("rcp", "sqrt"), 1)):
        yield from uniform("{}.{}{}.{}", arity, names, MODES, flags[:2], ["f32"])
        yield from uniform("{}.{}.{}", arity, names, MODES, ["f64"])
    yield from uniform("{}.{}", 1, ("abs", "neg"), ("f32", "f64", *HALVES))
    yield from uniform("{}.ftz.{}", 1, ("abs", "neg"), ("f32", *HALVES[:2]))
    yield from uniform("{}{}.{}", 2, ("min", "max"), ("", ".NaN", ".xorsign.abs"), ("f32", *HALVES))
    yield from uniform("{}.ftz.{}", 2, ("min", "max"), ("f32", *HALVES[:2]))
    yield from uniform("{}.{}", 2, ("min", "max", "copysign"), ["f64"])
    yield plain("copysign.f32", "f32", "f32", "f32")
    for test, t in product(
        ("finite", "infinite", "number", "notanumber", "normal", "subnormal"), ("f32", "f64")
    ):
        yield plain(f"testp.{test}.{t}", "pred", t)


def approximate():
    """The tolerances are the errors that the PTX specification allows, plus the simulator's rounding."""
    ftz, tiny = ("", ".ftz"), 2.0**-148
    yield from uniform(
        "div.{}{}.{}", 2, ("approx", "full"), ftz, ["f32"], relative=2.5 * 2.0**-23, absolute=tiny
    )
    for name, ulps in (("rcp", 1.5), ("sqrt", 1.5), ("rsqrt", 2), ("ex2", 2.5)):
        yield from uniform(name + ".approx{}.{}", 1, ftz, ["f32"], relative=ulps * 2.0**-23, absolute=tiny)
    yield from uniform("lg2.approx{}.{}", 1, ftz, ["f32"], relative=2.0**-22, absolute=2.0**-22)
    for name, flag in product(("sin", "cos"), ftz):
        code = f"min.f32 d, a, 3.14; max.f32 d, d, -3.14; {name}.approx{flag}.f32 d, d;"
        yield Form(code, "f32", ("f32",), absolute=2.0**-20.5)
    yield from uniform("tanh.approx.{}", 1, ["f32"], relative=2.0**-11)
    yield from uniform("tanh.approx.{}", 1, HALVES[:2], absolute=2.0**-10)
    yield from uniform("tanh.approx.{}", 1, HALVES[2:], absolute=2.0**-8)
    yield from uniform("ex2.approx.{}", 1, HALVES[:2], relative=2.0**-9.9, absolute=2.0**-24)
    yield from uniform("ex2.approx.ftz.{}", 1, HALVES[2:], relative=2.0**-7)
    yield from uniform(
        "{}.{}", 1, ("rcp.approx.ftz", "rsqrt.approx.ftz", "rsqrt.approx"), ["f64"], relative=2.0**-19
    )


def conversion():
    whole, reals = ("u8", "s8", *INTEGERS), ("f16", "bf16", "f32", "f64")

    def cvt(flags, to, source, count=1):
        return plain(f"cvt{flags}.{to}.{source}", to, *[source] * count)

    for to, source in product(whole, whole):
        yield cvt("", to, source)
        ranges = [np.iinfo(f"{t[0].replace('s', 'i')}{int(t[1:]) // 8}") for t in (to, source)]
        if ranges[0].min > ranges[1].min or ranges[0].max < ranges[1].max:
            yield cvt(".sat", to, source)
    for real, other, mode in product(reals, whole, MODES):
        if not (real == "bf16" and other[1] == "8"):
            yield from (cvt(f".{mode}", real, other), cvt(f".{mode}i", other, real))
    for mode in MODES:
        yield from (cvt(f".{mode}i", t, t) for t in reals)
        yield from (cvt(f".{mode}i.ftz", t, "f32") for t in ("f32", "s32"))
        yield from (cvt(f".{mode}", to, "f64") for to in reals[:3])
        yield from (cvt(f".{mode}", to, "f32") for to in reals[:2])
        yield from (cvt(f".{mode}.ftz", "f32", "f64"), cvt(f".{mode}.ftz", "f16", "f32"))
    yield from (cvt("", to, source) for to, source in product(reals[2:], reals[:3]))
    yield from (cvt(flags, "f32", "f32") for flags in (".ftz", ".sat", ".ftz.sat"))
    yield from (cvt(".ftz", "f64", "f32"), cvt(".rn.sat", "f16", "f32"), cvt(".rn.sat", "f32", "s32"))
    yield from (cvt(".rn", "f16", "bf16"), cvt(".rn", "bf16", "f16"))
    for mode, flags, to in product(("rn", "rz"), ("", ".relu", ".satfinite"), HALVES):
        yield cvt(f".{mode}{flags}", to, "f32", 2 if to.endswith("x2") else 1)
    yield from (cvt(flags, "tf32", "f32") for flags in (".rna", ".rna.satfinite", ".rn", ".rz", ".rn.relu"))
    for small, relu in product(("e4m3x2", "e5m2x2"), ("", ".relu")):
        yield from (cvt(f".rn.satfinite{relu}", small, "f32", 2), cvt(f".rn.satfinite{relu}", small, "f16x2"))
        yield cvt(f".rn{relu}", "f16x2", small)
    yield from (plain(f"cvt.pack.sat.{t}.s32", "b32", "s32", "s32") for t in ("u16", "s16"))
    yield from (
        plain(f"cvt.pack.sat.{t}.s32.b32", "b32", "s32", "s32", "b32") for t in ("u8", "s8", "s4", "u2")
    )


def comparison():
    ordered = ("eq", "ne", "lt", "le", "gt", "ge")
    tests = [
        *product(ordered, INTEGERS),
        *product(ordered[:2], BITS),
        *product(("lo", "ls", "hi", "hs"), ["u32"]),
    ]
    tests += product(
        (*ordered, *(name + "u" for name in ordered), "num", "nan"), ("f16", "bf16", "f32", "f64")
    )
    tests += [("lt.ftz", "f32"), ("eq.ftz", "f16")]
    yield from (plain(f"setp.{test}.{t}", "pred", t, t) for test, t in tests)
    for op in ("and", "or", "xor"):
        yield Form(f"setp.lt.{op}.s32 d, a, b, !c;", "pred", ("s32", "s32", "pred"))
        yield Form(f"setp.gt.{op}.f32 q|d, a, b, c;", "pred", ("f32", "f32", "pred"))
    for t in ("f16x2", "bf16x2"):
        yield from (Form(f"setp.le.{t} {results}, a, b;", "pred", (t, t)) for results in ("d|q", "q|d"))
        yield from (plain(f"set.gtu.{to}.{t}", to, t, t) for to in (t, "u32"))
    yield from (
        plain(f"set.lt.{to}.{t}", to, t, t) for to, t in product(("u32", "s32", "f32"), ("s32", "f32"))
    )


def warp():
    for mode, bounds in product(("up", "down", "bfly", "idx"), (0, 31, 0x1807, 0x101F, 0x1C00)):
        yield Form(f"shfl.sync.{mode}.b32 d, a, b, {bounds}, -1;", "b32", ("b32", "count"))
        yield Form(f"shfl.sync.{mode}.b32 t|d, a, b, {bounds}, -1;", "pred", ("b32", "count"))
    halves = "mov.u32 t, %laneid; setp.lt.u32 q, t, 12; selp.b32 t, 0xfff, 0xfffff000, q;"
    for setup, mask in (("", "-1"), (halves, "t")):
        for mode in ("all.pred", "any.pred", "uni.pred", "ballot.b32"):
            yield Form(f"{setup}vote.sync.{mode} d, !a, {mask};", mode.split(".")[1], ("pred",))
        for op in ("add.u32", "min.u32", "min.s32", "max.u32", "max.s32", "and.b32", "or.b32", "xor.b32"):
            yield Form(f"{setup}redux.sync.{op} d, a, {mask};", "b32", ("b32",))
        for mode, t in product(("any", "all"), ("b32", "b64")):
            yield Form(f"{setup}match.{mode}.sync.{t} d, a, {mask};", "b32", (t,))
    yield Form("match.all.sync.b32 t|d, a, -1;", "pred", ("b32",))
    yield from (Form("elect.sync d|q, -1;", "b32", ()), Form("elect.sync _|d, -1;", "pred", ()))
    yield Form("bar.warp.sync -1; activemask.b32 d;", "b32", ())
    yield Form("movmatrix.sync.aligned.m8n8.trans.b16 d, a;", "b32", ("b32",))
    for op in ("popc.u32", "and.pred", "or.pred"):
        yield Form(f"bar.red.{op} d, 1, a;", op.split(".")[1], ("pred",))
    specials = ["tid.x", "tid.y", "ntid.x", "ntid.z", "ctaid.x", "nctaid.x", "laneid", "dynamic_smem_size"]
    specials += [f"lanemask_{test}" for test in ("eq", "lt", "le", "gt", "ge")]
    yield from (Form(f"mov.u32 d, %{name};", "u32", ()) for name in specials)
    yield Form("mov.u32 d, smem;", "u32", ())


def memory():
    atomics = [*product(("add",), ("u32", "s32", "u64", "f32", "f64")), *product(("add.noftz",), HALVES)]
    atomics += [*product(("min", "max"), ("u32", "s32", "u64", "s64")), ("inc", "u32"), ("dec", "u32")]
    atomics += product(("and", "or", "xor", "exch"), ("b32", "b64"))
    for (op, t), (space, at) in product(atomics, (("global", "[g]"), ("shared", "[s]"))):
        store, load = f"st.{space}.b{width(t)} {at}, a;", f"ld.{space}.b{width(t)} d, {at};"
        yield Form(f"{store} atom.{space}.{op}.{t} d, {at}, b; {load}", t, (t, t))
        if op != "exch":
            yield Form(f"{store} red.{space}.{op}.{t} {at}, b; {load}", t, (t, t))
    for t in BITS:
        yield Form(f"st.global.{t} [g], a; atom.global.cas.{t} d, [g], b, c;", t, (t,) * 3)
        yield Form(
            f"st.global.{t} [g], a; atom.global.cas.{t} d, [g], b, c; ld.global.{t} d, [g];", t, (t,) * 3
        )
    yield Form(
        "st.global.v2.f32 [g], {a, b}; red.global.add.v2.f32 [g], {b, c}; ld.global.b64 d, [g];",
        "b64",
        ("f32",) * 3,
    )
    for t, result in product(("u8", "s8", "u16", "s16", "u32", "s32"), ("b32", "b64")):
        yield Form(f"st.shared.b64 [s], a; ld.shared.{t} d, [s+4];", result, ("b64",))
    yield Form("st.global.v4.u8 [g], {a, b, c, e}; ld.global.b32 d, [g];", "b32", ("b16",) * 4)


FAMILIES = {
    f.__name__: f for f in (integer, bits, floating, approximate, conversion, comparison, warp, memory)
}


def _text(index, form, rows):
    lines = [f".reg .{'pred' if form.result == 'pred' else f'b{width(form.result)}'} d;"]
    for position, (name, kind) in enumerate(zip("abce", form.sources, strict=False)):
        at = f"[in+{rows.setdefault((kind, position), len(rows)) * COUNT * 8}]"
        if kind == "pred":
            lines.append(f".reg .pred {name}; ld.global.b32 t, {at}; setp.ne.b32 {name}, t, 0;")
        else:
            lines.append(f".reg .b{width(kind)} {name}; ld.global.b{width(kind)} {name}, {at};")
    at = f"[out+{index * COUNT * 8}]"
    if form.result == "pred":
        store = f"selp.b32 t, 1, 0, d; st.global.b32 {at}, t;"
    else:
        store = f"st.global.b{width(form.result)} {at}, d;"
    return "{ " + " ".join([*lines, form.code, store]) + " }"


def _result(form, words):
    element = form.result.removesuffix("x2")
    if form.relative or form.absolute:
        values = words.astype(f"u{width(form.result) // 8}").view(_DTYPES[element])
        return Result(values.astype(np.float64), form.relative, form.absolute)
    if element == "f64" or (form.sources[:1] == ("f64",) and element in _DTYPES):
        # Double-precision instructions pass a NaN's payload on, and PTX does not say whose.
        values = words.astype(f"u{width(form.result) // 8}").view(_DTYPES[element])
        words = np.where(values != values, np.uint64(1 << 63), words)
    return Result(words)


def case(family):
    forms, rows = list(dict.fromkeys(FAMILIES[family]())), {}
    body = "\n".join(_text(index, form, rows) for index, form in enumerate(forms))
    ptx = f"""{HEADER}.visible .entry {family}(.param .u64 inputs, .param .u64 outputs, .param .u64 scratch)
    .reqntid 512 {{
    .reg .b64 in, out, g; .reg .b32 s, t; .reg .pred q;
    ld.param.u64 in, [inputs]; ld.param.u64 out, [outputs]; ld.param.u64 g, [scratch];
    mov.u32 s, %tid.x; mov.u32 t, %ctaid.x; mad.lo.u32 t, t, 512, s;
    mad.wide.u32 in, t, 8, in; mad.wide.u32 out, t, 8, out; mad.wide.u32 g, t, 8, g;
    mov.u32 t, smem; mad.lo.u32 s, s, 8, t;
    {body}
    ret; }}"""
    inputs, outputs = np.stack([operands(*row) for row in rows]), np.zeros((len(forms), COUNT), np.uint64)

    def read():
        with np.errstate(invalid="ignore"):
            return {
                f"{form.code} -> {form.result}": _result(form, row)
                for form, row in zip(forms, outputs, strict=True)
            }

    return Case(ptx, 2, [inputs, outputs, np.zeros(COUNT, np.uint64)], read, 16, 4096)
