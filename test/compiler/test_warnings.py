"""What the compiler warns of before ptxas runs."""

import warnings

import numpy as np
import pytest

import tilewright as tw

X = np.zeros(4096, np.int32)


def said(function, *args, **options):
    """The warnings of a first compilation, which one from the disk cache must repeat."""
    rounds = []
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            kernel = tw.kernel(function).compile(*args, **options)
        assert kernel._binary is None
        rounds.append([str(one.message) for one in caught])
    assert rounds[0] == rounds[1]
    return rounds[0]


def double(x, N: tw.constexpr):
    x.store(0, 2 * x.load(0, N))


@pytest.mark.parametrize("extent, padded", [(1023, 1024), (129, 256), (3 * 86, 512)])
def test_an_odd_tile_is_given_the_extent_to_use(extent, padded):
    (message,) = said(double, X, extent)
    assert f"pad the tile to {padded} " in message and "x.load(0, N)" in message


@pytest.mark.parametrize("extent", [127, 768, 1000, 3 * 8192])
def test_a_tile_that_fits_or_that_padding_would_not_help_passes(extent):
    assert not said(double, X, extent)


def test_a_huge_even_tile_is_warned_of():
    (message,) = said(double, X, 32768, num_warps=1)
    assert "holds 1024 elements" in message and "more warps" in message


def follow(x, WAITS: tw.constexpr):
    if WAITS:
        tw.dependency_wait()
    x.store(0, 1)


def test_a_dependent_kernel_must_wait():
    assert not said(follow, X, True, dependent_launch=True)
    assert not said(follow, X, False)
    (message,) = said(follow, X, False, dependent_launch=True)
    assert "never waits" in message and "tw.dependency_wait()" in message


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a", "sm_100a"])
def test_only_a_target_that_can_wait_is_launched_early(target):
    kernel = tw.kernel(follow).compile(X, True, dependent_launch=True, target=target)
    assert kernel._dependent_launch == ("griddepcontrol.wait" in kernel.asm["ptx"]) == (target[-1] == "a")


def count(x, N: tw.constexpr, TEXT: tw.constexpr = "red.global.add.s32 [$0], 1;"):
    tw.inline_ptx(TEXT, x.ptr + tw.arange(N) if N else x.ptr)


@pytest.mark.parametrize("extent, runs", [(0, 128), (32, 4), (128, 1)])
def test_inline_ptx_says_how_often_it_updates_memory(extent, runs):
    x = np.zeros(128, np.int32)
    messages = said(count, x, extent)
    with warnings.catch_warnings(action="ignore"):
        tw.kernel(count).simulate[1](x, extent)
    assert x[0] == runs and len(messages) == (runs > 1)
    for message in messages:
        assert (f"up to {runs} times" if extent else "once in each thread") in message
        assert "tw.inline_ptx(TEXT" in message


def test_harmless_repeats_are_only_explained():
    text = "st.global.s32 [$0], 1;"
    assert not said(count, X, 32, text)
    assert "inline PTX: runs up to 4 times" in str(tw.kernel(count).compile(X, 32, text).explain())


def test_a_thread_that_picks_itself_gets_no_warning():
    def once(x):
        if (tw.lane_id() == 0) & (tw.warp_id() == 0):
            tw.inline_ptx("red.global.add.s32 [$0], 1;", x.ptr)

    assert not said(once, X)
