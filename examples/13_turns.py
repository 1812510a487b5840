"""Lesson 13: warpgroups that take turns at the tensor cores.

Each warpgroup here multiplies, then applies a costly function to the product, and repeats. If both multiplied
at once, the tensor cores would idle while both computed. `with turns:` keeps them half a step apart. The
simulator records who did what in which order, and this lesson draws that record.

    python examples/13_turns.py [PICTURE.svg]

docs/turns.svg is that picture.
"""

import sys
from pathlib import Path

import numpy as np
from running import run

import tilewright as tw

GROUPS, STEPS, SIZE = 2, 5, 64


@tw.kernel(num_warps=4 * GROUPS)
def layers(x: tw.Tensor, w: tw.Tensor, out: tw.Tensor, TURNS: tw.constexpr[bool] = True) -> None:
    """Applies `x = tanh(x @ w)` STEPS times. Each warpgroup has SIZE rows of `x`."""
    weights = tw.shared((SIZE, SIZE), w.dtype)
    weights.store(w.load((0, 0), (SIZE, SIZE)))
    turns = tw.Turns(TURNS)  # The compiler gives it barriers, and the first warpgroup the first turn.

    def work() -> None:
        at = tw.role_index() * SIZE, 0
        rows = x.load(at, (SIZE, SIZE))
        for _ in range(STEPS):
            with turns:  # A turn only starts the product. It runs on while the next warpgroup starts its own.
                product = tw.wgmma(rows, weights)
            rows = tw.tanh(tw.wgmma_wait(product), approx=True).to(x.dtype)
        out.store(at, rows)

    tw.roles(tw.Role(work, copies=GROUPS))


def picture(events: list[tw.sim.Event]) -> str:
    """A row for each warpgroup. The axis gives the order of events, and is no clock."""
    phases = {"wait": "#d9d9d9", "pass": "#1f77b4", "wgmma_wait": "#ff9f40"}
    ring = {None, *(event.barrier for event in events if event.kind == "arrive")}
    events = [e for e in events if e.kind in phases and e.warp % 4 == 0 and e.barrier in ring]
    unit, shapes = 600 / len(events), []
    for group in range(GROUPS):
        own = [place for place, event in enumerate(events) if event.warp == 4 * group]
        shapes.append(f'<text x="8" y="{32 + 40 * group}">warpgroup {group}</text>')
        for start, end in zip(own[: 3 * STEPS], [*own[1:], len(events)], strict=False):
            place = f'x="{110 + unit * start:.1f}" y="{12 + 40 * group}" width="{unit * (end - start):.1f}"'
            shapes.append(f'<rect {place} height="30" fill="{phases[events[start].kind]}"/>')
    base = 20 + 40 * GROUPS
    for index, (colour, name) in enumerate(
        zip(phases.values(), ("waits", "multiplies", "computes"), strict=True)
    ):
        shapes.append(f'<rect x="{110 + 130 * index}" y="{base}" width="14" height="14" fill="{colour}"/>')
        shapes.append(f'<text x="{130 + 130 * index}" y="{base + 12}">{name}</text>')
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{base + 24}" font-family="sans-serif"'
    )
    return "\n".join(
        [head + ' font-size="14">', '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"]
    )


def main() -> None:
    normal = np.random.default_rng(0).standard_normal
    x, w = normal((GROUPS * SIZE, SIZE)).astype(np.float16), (normal((SIZE, SIZE)) / 8).astype(np.float16)
    expected = x.astype(np.float64)
    for _ in range(STEPS):
        expected = np.tanh(expected @ w)
    for enabled in (False, True):
        out = np.zeros_like(x)
        run(layers, 1, x, w, out, TURNS=enabled)
        np.testing.assert_allclose(out, expected, atol=5e-3)

    events = layers.simulate(timeline=True)[1](x, w, out).timeline
    order = [event.warp // 4 for event in events if event.kind == "wgmma_commit" and event.warp % 4 == 0]
    assert order == list(range(GROUPS)) * STEPS
    print("The warpgroups multiplied in the order", *order)
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(picture(events))


if __name__ == "__main__":
    main()
