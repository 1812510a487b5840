"""How a consumer multiplies the stages of a tile and adds them up."""

import math
from collections.abc import Callable

import tilewright as tw
from tilewright.ops._products.block_scales import BLOCK, BlockScales, Factors, add_scaled, no_factors
from tilewright.ops._products.config import CHUNK, Config
from tilewright.ops._products.tensors import Index
from tilewright.ops._steering import keep_order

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
        downs, lefts = (
            list(tw.static_range(0, config.rows, CHUNK)),
            list(tw.static_range(0, config.columns, run)),
        )
        # Each product, by its chunk of rows and its first run of columns.
        pieces = [(i, j) for i in range(len(downs)) for j in range(0, len(lefts), width // run)]
        if scales.has_any:
            starts = [column // sides + j % side + j // side * (self._columns // 2) for j in lefts]
            factors = Factors(scales, self._depth, batch, [row + i for i in downs], starts, first)
        sums = [[tw.zeros((CHUNK, run)) for _ in lefts] for _ in downs]
        product, weights = tw.zeros((CHUNK, width)), [no_factors() for _ in range(width // run)]
        # A product that might add to the one before cannot get other registers, of which there are too few.
        is_crowded, never = len(pieces) > 1, tw.num_programs(1) > 1

        def add(chunk: int, start: int) -> None:
            for i, weight in enumerate(weights):
                total, part = sums[chunk][start + i], product[:, i * run : (i + 1) * run]
                sums[chunk][start + i] = add_scaled(total, part, weight) if scales.has_any else total + part

        for step in range(first, stop):
            stage = self._ring.wait()
            for number, (chunk, start) in enumerate(pieces):
                if is_crowded:  # Here the additions hide the work of starting the next product.
                    add(*pieces[number - 1])
                a = stage.a.slice((self._own_rows + downs[chunk], 0), (CHUNK, self._depth))
                b = stage.b[lefts[start] : lefts[start] + width].T
                product = tw.wgmma(a, b, product if is_crowded else None, accumulate=never)
                if scales.has_any:
                    if number == 0:
                        factors.advance(step)
                    weights = [factors.of(step, chunk, start + i) for i in range(len(weights))]
                    keep_order()
                product = tw.wgmma_wait(product)
            self._ring.release()
            if not is_crowded:
                add(*pieces[0])
        if is_crowded:
            add(*pieces[-1])
        return tw.concatenate([tw.concatenate(chunks, 1) for chunks in sums])
