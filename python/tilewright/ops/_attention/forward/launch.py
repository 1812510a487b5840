"""Chooses the forward kernel's tiles and its walk, and launches it."""

import functools
import math
from dataclasses import replace
from typing import Any

from tilewright.ops import _arrays
from tilewright.ops._attention.checks import Form
from tilewright.ops._attention.forward import config as _config
from tilewright.ops._attention.forward.config import Config
from tilewright.ops._attention.forward.kernel import kernel_for
from tilewright.ops._attention.pages import Pages
from tilewright.ops._attention.problem import Problem
from tilewright.ops._attention.sequences import STRAYS
from tilewright.ops._attention.walks import EvenWalk, PlannedWalk


def attend(problem: Problem, out: Any, lse: Any, pages: Pages | None = None) -> None:
    """Writes `out`, which has any strides, and `lse` unless it is None.

    With `pages`, the problem's k and v are the caches, as [pages, page size, heads, dim]. TMA must be able
    to read q, and without pages k and v too.
    """
    if 0 in problem.q.shape:
        return
    if 0 in problem.k.shape or (pages is not None and 0 in pages.table.shape):
        out[...] = 0
        if lse is not None:
            lse[...] = -math.inf if problem.sinks is None else problem.sinks[:, None]
        return
    config = config_for(problem, out, pages)
    grid, arguments = launch_arguments(config, problem, out, lse, pages)
    _arrays.launch(kernel_for(config), grid, *arguments)


def config_for(problem: Problem, out: Any, pages: Pages | None = None) -> Config:
    q, k, window = problem.q, problem.k, problem.window
    length = min(q.shape[2], k.shape[2])
    if problem.sequences.is_packed:
        length //= max(problem.sequences.count(1) - STRAYS, 1)
    if window.left is not None and window.right is not None:
        length = min(length, int(window.left) + int(window.right))
    length = max(length, 1)
    if problem.scoring.function is not None or pages is not None:
        length = 0  # The tiles for long sequences leave no registers for a score function or for gathering.
    config = _config.choose(q.shape[3], problem.v.shape[3], window.right is not None, length)
    return _adapted(config, Form.of(out).suits_tma, k.dtype != q.dtype)


@functools.cache
def _adapted(config: Config, is_stored_by_tma: bool, is_narrow: bool) -> Config:
    if not is_stored_by_tma:
        config = replace(config, staged=0)
    if is_narrow:
        keys = 128 if config.dim + config.value_dim <= 256 else 64
        config = replace(config, keys=keys, reserved=keys * (config.dim + config.value_dim))
    return _config.fitted(config)


def launch_arguments(
    config: Config, problem: Problem, out: Any, lse: Any, pages: Pages | None = None
) -> tuple[int, tuple[Any, ...]]:
    """The grid and the arguments of the kernel. For uneven lengths, this launches the planning kernel."""
    q, sequences, window = problem.q, problem.sequences, problem.window
    heads, depth = q.shape[0] * q.shape[1], -(-q.shape[2] // config.tile_rows)
    tiles = heads * (depth + sequences.count(1) if sequences.is_packed else depth)
    blocks = min(tiles, _arrays.multiprocessors(q))
    walk: EvenWalk | PlannedWalk
    if sequences.is_even:
        is_sloped = config.skips or window.left is not None or window.right is not None
        walk = EvenWalk.of(heads, depth, blocks, is_sloped)
    else:
        keys = problem.k.shape[2] if pages is None else int(pages.capacity)
        walk = PlannedWalk.of(sequences, q, keys, config.tile_rows)
    return blocks, (out, lse, problem, walk, pages)
