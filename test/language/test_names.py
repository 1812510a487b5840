"""A missing name gets a suggestion only if it is a slip of one that exists."""

import importlib
import math
import sys
import traceback

import numpy as np
import pytest

import tilewright as tw
from tilewright import _mlir
from tilewright._names import meant


def refusal(function):
    with pytest.raises(tw.CompileError) as caught:
        tw.kernel(lambda x, function: function(x.load(0, 4))).compile(np.zeros(4), function)
    return str(caught.value).splitlines()[0]


@pytest.mark.parametrize(
    "typed, name",
    [
        ("arrange", "arange"),
        ("laod", "load"),
        ("wgma", "wgmma"),
        ("zero", "zeros"),
        ("programId", "program_id"),
        ("bool", "bool_"),
        ("pipeline", "Pipeline"),
        ("role", "Role"),
        ("concatinate", "concatenate"),
        ("flaot32", "float32"),
    ],
)
def test_a_slip_is_corrected(typed, name):
    assert refusal(lambda t: getattr(tw, typed)).endswith(f"did you mean tw.{name}?")
    with pytest.raises(AttributeError, match=rf"did you mean tw\.{name}\?"):
        getattr(tw, typed)


def test_no_other_function_is_taken_for_one_of_ours():
    others = {*dir(np), *dir(math), "int4", "uint4", "float8", "bfloat32", "exp10", "cummax", "atomic_or"}
    guesses = {name: meant(name, tw.__all__) for name in others - {*tw.__all__, "top_k"}}
    assert {name: guess for name, guess in guesses.items() if guess} == {
        "bool": "bool_",
        "dtype": "DType",
        "dtypes": "DType",
        "tile": "Tile",
    }
    # Nor is one of ours taken for another, as it would have been before it was added.
    for name in tw.__all__:
        guess = meant(name, set(tw.__all__) - {name}) or name
        assert guess.lower().removesuffix("s") == name.lower().removesuffix("s")


def test_python_adds_no_guess_of_its_own():
    assert refusal(lambda t: tw.cbrt(t)).endswith("there is no tw.cbrt; see docs/language.md")
    assert refusal(lambda t: t.slice).endswith("has no attribute 'slice'")
    assert refusal(lambda t: math.sort).endswith("has no attribute 'sort'")
    assert refusal(lambda t: sort(t)).endswith("name 'sort' is not defined")  # noqa: F821
    with pytest.raises(AttributeError) as caught:
        tw.cbrt  # noqa: B018
    assert "mean" not in "".join(traceback.format_exception_only(caught.value))


def test_only_a_tile_is_told_to_use_one_of_our_functions():
    assert refusal(lambda t: t.exp()).endswith("write tw.exp(x, ...)")
    assert "tw." not in refusal(lambda t: t.float32)
    assert "tw." not in refusal(lambda t: "text".range)


@pytest.mark.parametrize(
    "typed, ours",
    [("rand", "tw.random_uniform"), ("bincount", "tw.histogram"), ("scatter", "x[positions] = value")],
)
def test_a_name_from_elsewhere_gets_our_spelling(typed, ours):
    assert f"; write {ours}" in refusal(lambda t: getattr(tw, typed))


def test_a_selection_names_its_methods():
    assert '.atomic("add", value)' in refusal(lambda t: tw.shared(4, tw.int32).at[tw.arange(4)].add(1))


def test_every_module_can_be_asked_for_any_name():
    """Pickle does so to find a function's home, as when Inductor hashes a graph."""
    importlib.import_module("tilewright.dialects" + ".tile" * _mlir.has_bindings())
    ours = {name: module for name, module in sys.modules.items() if name.startswith("tilewright")}
    assert "tilewright._mlir" in ours
    assert [name for name, module in ours.items() if hasattr(module, "no_such_name")] == []
