"""Atomics take effect once for each element, and every copy gets the old value."""

import numpy as np
import pytest

import tilewright as tw
from support.compute import Case, seeds
from support.layouts import Blocked, Linear
from support.programs import raw


def unsigned(function):
    return lambda a, b: function(raw(a), raw(b)).view(a.dtype)


KINDS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "exchange": lambda old, new: new,
    "umin": unsigned(np.minimum),
    "umax": unsigned(np.maximum),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
FORMS = [(kind, element) for kind in KINDS for element in ("i32", "i64")]
FORMS += [(kind, element) for kind in list(KINDS)[:4] for element in ("f16", "bf16", "f32", "f64")]
FORMS += [("cas", element) for element in ("i16", "f32", "i64")]


def add_atomic(case, kind, element, shape, layout, reads=True, masked=True, suffix=""):
    memory, values, guesses = (case.integers(shape, element, -2, 3) for _ in range(3))
    mask = case.numbers.random(shape) < (0.7 if masked else 1)
    pointers, value = case.pointers(memory, element, layout), case.given(values, element, layout).name
    if kind == "cas":
        op = f"tile.atomic_cas {pointers}, {case.given(guesses, element, layout).name}, {value}"
        updated = np.where(memory == guesses, values, memory)
    else:
        op, updated = f"tile.atomic {kind} {pointers}, {value}", KINDS[kind](memory, values)
    op += f" mask {case.given(mask, 'i1', layout).name}" if masked else ""
    old = case.result(f"{op} {suffix} :", shape, element, layout)
    case.checks.append((memory, np.where(mask, updated, memory)))
    if reads:
        case.expect_registers(old, np.where(mask, memory, np.zeros_like(memory)))


@seeds(len(FORMS))
def test_any_layout(seed, device):
    case = Case(seed)
    shape, choose = case.shape(1024), case.rng.choice
    order, scope = choose(["relaxed", "acquire", "release", "acq_rel"]), choose(["block", "gpu", "sys"])
    suffix = f"order {order} scope {scope}"
    reads, masked = case.rng.random() < 0.7, case.rng.random() < 0.5
    add_atomic(case, *FORMS[seed % len(FORMS)], shape, case.layout(shape), reads, masked, suffix)
    case.run(device, target=choose(["sm_80", "sm_90a"]) if not device.is_gpu else "sm_90a")


def test_every_thread_holds_every_element(device):
    case, everywhere = Case(warps=4), Linear([[1], [2], [4]], [[0]] * 5, [[0]] * 2)
    add_atomic(case, "add", "i32", [8], everywhere, masked=False)
    values = case.integers([8], "f32")
    spread = case.convert(case.given(values, "f32", everywhere), Blocked([1], [32], [4], [0]))
    case.expect_registers(spread, values)
    back = case.convert(case.result(f"arith.negf {spread.name} :", [8], "f32", spread.layout), everywhere)
    case.expect_registers(back, -values)
    case.expect(back, -values)  # The simulator would report a second store as a race.
    case.run(device)


@pytest.mark.parametrize(
    ("element", "instruction"), [("f32", ".v4.f32"), ("f16", ".v2.f16x2"), ("bf16", ".v2.bf16x2")]
)
def test_sums_of_neighbours_share_an_instruction(element, instruction, device):
    case = Case(warps=2)
    add_atomic(case, "add", element, [256], Blocked([4], [32], [2], [0]), reads=False, masked=False)
    ptx = case.run(device).asm["ptx"]
    assert ptx.count("red.") == ptx.count(instruction) == 1


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_ptxas_accepts_every_form(target):
    case = Case(warps=1)
    for reads in (False, True):
        for form in FORMS:
            add_atomic(case, *form, [128], Blocked([4], [32], [1], [0]), reads, masked=False)
    assert tw.compile(str(case), target).asm["cubin"]


LOCKED_SUM = """
#l = #tile.blocked<sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]>
tile.kernel @locked(%lock: !llvm.ptr, %tickets: !llvm.ptr, %sums: !llvm.ptr, %peak: !llvm.ptr)
    attributes {num_warps = 4} {
  %free = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  scf.while : () -> () {
    %seen = tile.atomic_cas %lock, %free, %one order acquire : i32
    %busy = arith.cmpi ne, %seen, %free : i32
    scf.condition(%busy)
  } do {
    scf.yield
  }
  %ticket = tile.atomic add %tickets, %one : i32
  %i = tile.range 0 : tensor<128xi32, #l>
  %base = tile.splat %sums : tensor<128x!llvm.ptr, #l>
  %p = tile.addptr %base, %i x i32 : tensor<128xi32, #l>
  %old = tile.load %p : tensor<128xi32, #l>
  %step = tile.splat %ticket : tensor<128xi32, #l>
  %new = arith.addi %old, %step : tensor<128xi32, #l>
  tile.store %p, %new : tensor<128xi32, #l>
  %held = tile.atomic exchange %lock, %free order release : i32
  %peaks = tile.splat %peak : tensor<128x!llvm.ptr, #l>
  %floats = arith.sitofp %new : tensor<128xi32, #l> to tensor<128xf32, #l>
  %before = tile.atomic max %peaks, %floats : tensor<128xf32, #l>
  tile.return
}
"""


def test_a_lock_covers_all_threads_and_a_contended_maximum_replaces_nan(device):
    lock, tickets, sums = np.zeros(1, np.int32), np.zeros(1, np.int32), np.arange(128, dtype=np.int32)
    peak = np.full(1, np.nan, np.float32)
    device.run(tw.compile(LOCKED_SUM, assemble=False), 5, lock, tickets, sums, peak)
    assert (lock[0], tickets[0], peak[0]) == (0, 5, 137)
    np.testing.assert_array_equal(sums, np.arange(128) + 10)
