"""How a consumer multiplies the stages of a tile and adds them up."""

import math
from collections.abc import Callable

import tilewright as tw
from tilewright.ops._products.block_scales import BLOCK, BlockScales, Factors, add_scaled
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.tensors import Index

_WIDEST_PRODUCT = 192  # That the registers can hold beside a sum of its own size.


class Sums:
    """One consumer's sums. For each, call `start`, `add` and `end`; between them the tensor cores are busy.

    The tensor cores keep only some 14 bits of a sum of fp8 products, and know no scales. So with
    `config.promote`, each step's product is added by ordinary arithmetic, while another consumer multiplies.

    Args:
        ring: Its stages hold `a` and `b`.
        config: The shape of a sum.
        depth: The elements along K in a stage.
        own_rows: Where this consumer's rows start in a stage.
        scales: Those that change along K, which need `config.promote`.
        columns: Those of B.
    """

    def __init__(
        self,
        ring: tw.Pipeline,
        config: Config,
        depth: int,
        own_rows: Index,
        scales: BlockScales,
        columns: Index,
    ) -> None:
        assert not scales.has_any or (config.promote and not config.swap), "block scales need another kernel"
        self._ring, self._config, self._depth, self._own_rows = ring, config, depth, own_rows
        self._scales, self._columns = scales, columns

    def start(self) -> tw.Tile | None:
        """Starts the first step, if that can be done before the tile's place is known."""
        return None if self._config.promote else self._multiply(None)

    def add(
        self,
        acc: tw.Tile | None,
        steps: tuple[Index, Index],
        at: tuple[Index, Index, Index],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> tw.Tile:
        """Takes the rest of a range of steps, for the sum at a batch, row and column."""
        if acc is None:
            return self._promoted(*steps, *at)
        for _ in range(steps[0] + 1, steps[1]):
            acc = self._multiply(acc)
            tw.wgmma_wait(pending=1)
            self._ring.release()
            meanwhile()
        return acc

    def end(self, acc: tw.Tile) -> tw.Tile:
        """Waits for the last step."""
        if not self._config.promote:
            acc = tw.wgmma_wait(acc)
            self._ring.release()
        return acc

    def _multiply(self, acc: tw.Tile | None) -> tw.Tile:
        stage = self._ring.wait()
        return tw.wgmma(stage.a.slice((self._own_rows, 0), (self._config.rows, self._depth)), stage.b.T, acc)

    def _promoted(self, first: Index, stop: Index, batch: Index, row: Index, column: Index) -> tw.Tile:
        """A large sum takes each step in two products, which have the same registers."""
        config, scales, sides = self._config, self._scales, self._config.pairing[1]
        width = config.columns // (1 if config.columns <= _WIDEST_PRODUCT else 2)
        side = config.columns // sides
        run = width if scales.b is None else math.gcd(width, side, BLOCK)  # These columns have one scale.
        downs, acrosses = (
            list(tw.static_range(0, config.rows, CHUNK)),
            list(tw.static_range(0, config.columns, run)),
        )
        pieces = [
            (i, j) for i in tw.static_range(len(downs)) for j in tw.static_range(0, config.columns, width)
        ]
        if scales.has_any:
            starts = [column // sides + j % side + j // side * (self._columns // 2) for j in acrosses]
            factors = Factors(scales, self._depth, batch, [row + i for i in downs], starts, first)
        sums = [[tw.zeros((CHUNK, run), tw.float32) for _ in acrosses] for _ in downs]
        # A product that might add to the one before cannot get other registers, of which there are too few.
        product, never = tw.zeros((CHUNK, width), tw.float32), len(pieces) > 1 and tw.num_programs(1) > 1
        for step in range(first, stop):
            stage = self._ring.wait()
            for chunk, left in pieces:
                a = stage.a.slice((self._own_rows + downs[chunk], 0), (CHUNK, self._depth))
                product = tw.wgmma(
                    a, stage.b[left : left + width].T, product if pieces[1:] else None, accumulate=never
                )
                runs = list(tw.static_range(left // run, (left + width) // run))
                if scales.has_any:
                    if (chunk, left) == pieces[0]:
                        factors.advance(step)
                    weights = {i: factors.of(step, chunk, i) for i in runs}
                    if getattr(config, "mode", 1):
                        _keep_order()
                product = tw.wgmma_wait(product)
                if (chunk, left) == pieces[-1]:
                    self._ring.release()
                for i in runs:
                    total, part = sums[chunk][i], product[:, i * run - left : (i + 1) * run - left]
                    sums[chunk][i] = add_scaled(total, part, weights[i]) if scales.has_any else total + part
        return tw.concatenate([tw.concatenate(chunks, 1) for chunks in sums])


def _keep_order() -> None:
    """ptxas moves nothing across this. It would otherwise put the wait before the work that hides it."""
    tw.inline_ptx("pmevent 0;")
