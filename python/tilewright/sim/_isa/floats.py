"""Floating-point arithmetic."""

from .._base.types import FLOATS
from .._ptx.program import Modifiers
from .forms import Form, Rule, form

MODES = ("rn", "rz", "rm", "rp")
# A bit for each class that passes: NaN, infinite, subnormal, and the rest.
_CLASSES = {"finite": 12, "infinite": 2, "number": 14, "notanumber": 1, "normal": 8, "subnormal": 4}


def is_floating(modifiers: Modifiers) -> bool:
    return any(word in FLOATS for word in modifiers.words)


def _finished(modifiers: Modifiers, name: str, type_: str, arity: int, *words: str) -> Form:
    words += modifiers.take("ftz"), modifiers.take("sat", "relu")
    return Form(name, (type_,), (type_,) * arity, words=words)


def rounded(modifiers: Modifiers, name: str, arity: int) -> Form:
    return _finished(modifiers, name, modifiers.need(*FLOATS), arity, modifiers.take(*MODES))


@form("fma")
def fma(modifiers: Modifiers) -> Form:
    return rounded(modifiers, "fma", 3)


def quotient(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    return _finished(modifiers, "div", type_, 2, modifiers.need(*MODES, "approx", "full"))


@form("rcp", "sqrt")
def _root_or_reciprocal(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    return _finished(modifiers, modifiers.name, type_, 1, modifiers.need(*MODES, "approx"))


@form("ex2", "lg2", "sin", "cos", "tanh", "rsqrt")
def _approximation(modifiers: Modifiers) -> Form:
    modifiers.need("approx")
    return _finished(modifiers, modifiers.name, modifiers.need(*FLOATS), 1)


def sign(modifiers: Modifiers) -> Form:
    return _finished(modifiers, modifiers.name, modifiers.need(*FLOATS), 1)


def extremum(modifiers: Modifiers) -> Form:
    type_, keeps_nan, xorsign = modifiers.need(*FLOATS), modifiers.take("NaN"), modifiers.take("xorsign")
    if xorsign:
        modifiers.need("abs")
    return _finished(modifiers, modifiers.name, type_, 2, keeps_nan, xorsign)


@form("copysign")
def _copysign(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    return Form("copysign", (type_,), (type_, type_), Rule.MOVED, 2)


@form("testp")
def _classify(modifiers: Modifiers) -> Form:
    type_ = modifiers.need("f32", "f64")
    return Form("testp", ("pred",), (type_,), number=_CLASSES[modifiers.need(*_CLASSES)])
