"""Times decoding beside FlashInfer and cuDNN, in bfloat16 on random data, with one query for each sequence.

Calls go through more keys than L2 holds, and pages lie in random order. FlashInfer's plans are not timed, and
its column is the best of its back ends. They take two minutes to build, which `--build` does alone.

    python benchmarks/decode.py [--tables paged dense latent uneven fp8] [--build]
"""

import argparse
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from timing import card, geomean, gpu_seconds, in_processes, print_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw

Call = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # Of the keys and the values.
ROTATED_BYTES = 256 << 20
GRID = list(itertools.product((1, 16, 128), (1024, 8192, 32768)))


@dataclass(frozen=True)
class Case:
    """With no page size, the keys are [batch, heads, length, dim]."""

    batch: int
    keys: int
    page_size: int | None = 16
    heads: int = 32
    key_heads: int = 8
    dim: int = 128
    is_uneven: bool = False
    cache_type: torch.dtype = torch.bfloat16

    @property
    def is_latent(self) -> bool:
        return self.dim == 576

    @property
    def lengths(self) -> list[int]:
        """Uneven ones have a long tail."""
        if not self.is_uneven:
            return [self.keys] * self.batch
        fractions = torch.rand(self.batch, generator=torch.Generator().manual_seed(0)) ** 4
        return (1 + fractions * (self.keys - 1)).int().tolist()

    @property
    def bytes_read(self) -> int:
        width = self.dim if self.is_latent else 2 * self.dim
        return sum(self.lengths) * self.key_heads * width * self.cache_type.itemsize

    @property
    def operations(self) -> int:
        return 2 * sum(self.lengths) * self.heads * (self.dim + min(self.dim, 512))


def latent(batch: int, keys: int, heads: int, is_uneven: bool = False) -> Case:
    return Case(batch, keys, 64, heads, 1, 576, is_uneven)


TABLES = {
    "paged": [Case(*cell) for cell in GRID],
    "dense": [Case(*cell, None) for cell in GRID],
    "latent": [
        latent(*cell, heads)
        for heads in (16, 64, 128)
        for cell in ((1, 8192), (16, 8192), (128, 1024), (128, 8192))
    ],
    "uneven": [
        Case(16, 32768, is_uneven=True),
        Case(128, 8192, is_uneven=True),
        latent(128, 8192, 128, True),
    ],
    "fp8": [Case(batch, 8192, cache_type=torch.float8_e4m3fn) for batch in (16, 128)],
}


class Inputs:
    """One table, and as many caches as it takes to overflow L2."""

    def __init__(self, case: Case) -> None:
        self.case, size = case, case.page_size
        self.q = torch.randn(case.batch, case.heads, 1, case.dim, dtype=torch.bfloat16, device="cuda")
        self.lengths = torch.tensor(case.lengths, dtype=torch.int32, device="cuda")
        shape = case.batch, case.key_heads, case.keys, case.dim
        if size is not None:
            shape = case.batch * case.keys // size, size, case.key_heads, case.dim
            self.table = torch.randperm(shape[0], dtype=torch.int32, device="cuda").view(case.batch, -1)
        copies = tw.cdiv(ROTATED_BYTES, case.bytes_read)

        def caches() -> torch.Tensor:
            return torch.randn(copies, *shape, dtype=torch.bfloat16, device="cuda").to(case.cache_type)

        k = caches()
        self.caches = list(zip(k, k[..., :512] if case.is_latent else caches(), strict=True))

    def expected(self, batch: int) -> torch.Tensor:
        """One sequence's result from the first cache."""
        case = self.case
        if case.page_size is None:
            k, v = (cache[batch].float() for cache in self.caches[0])
        else:
            pages = (cache.view(torch.uint8)[self.table[batch]].view(cache.dtype) for cache in self.caches[0])
            k, v = (x.float().flatten(0, 1)[: case.lengths[batch]].transpose(0, 1) for x in pages)
        scores = self.q[batch].float().view(case.key_heads, -1, case.dim) @ k.mT * case.dim**-0.5
        return (scores.softmax(-1) @ v).flatten()

    def compacted(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The table as FlashInfer takes it: where each sequence's pages start, and all of them."""
        assert self.case.page_size
        counts = (self.lengths - 1) // self.case.page_size + 1
        is_used = torch.arange(self.table.shape[1], device="cuda") < counts[:, None]
        return torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int(), self.table[is_used]


def ours(x: Inputs) -> Call:
    if x.case.page_size is None:
        return lambda k, v: tw.ops.attention(x.q, k, v)
    return lambda k, v: tw.ops.attention_paged(x.q, k, v, x.table, x.lengths)


def cudnn(x: Inputs) -> Call:
    def call(k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(x.q, k, v, enable_gqa=True)

    return call


def workspace() -> torch.Tensor:
    return torch.zeros(256 << 20, dtype=torch.uint8, device="cuda")


def flashinfer_cores(x: Inputs, use_tensor_cores: bool = False) -> Call:
    import flashinfer

    case, q = x.case, x.q[:, :, 0]
    assert case.page_size
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace(), use_tensor_cores=use_tensor_cores)
    sizes = case.heads, case.key_heads, case.dim, case.page_size
    last_lengths = (x.lengths - 1) % case.page_size + 1
    wrapper.plan(*x.compacted(), last_lengths, *sizes, q_data_type=q.dtype, kv_data_type=case.cache_type)
    return lambda k, v: wrapper.run(q, (k, v))


def flashinfer_tensor_cores(x: Inputs) -> Call:
    return flashinfer_cores(x, use_tensor_cores=True)


def flashinfer_xqa(x: Inputs) -> Call:
    from flashinfer.decode import xqa_batch_decode_with_kv_cache

    q, scratch, scale = x.q[:, :, 0], workspace(), x.case.dim**-0.5
    return lambda k, v: xqa_batch_decode_with_kv_cache(
        q, (k, v), scratch, x.table, x.lengths, x.case.keys, bmm1_scale=scale
    )


def flashinfer_latent(x: Inputs) -> Call:
    from flashinfer.mla import BatchMLAPagedAttentionWrapper

    case, q = x.case, x.q[:, :, 0]
    wrapper = BatchMLAPagedAttentionWrapper(workspace(), backend="fa3")
    query_starts = torch.arange(case.batch + 1, dtype=torch.int32, device="cuda")
    sizes = case.heads, 512, 64, case.page_size
    wrapper.plan(query_starts, *x.compacted(), x.lengths, *sizes, False, case.dim**-0.5, q.dtype, q.dtype)
    compressed, rotary = q[..., :512], q[..., 512:]
    return lambda k, v: wrapper.run(compressed, rotary, v[:, :, 0], k[:, :, 0, 512:])


def has_flashinfer() -> bool:
    return importlib.util.find_spec("flashinfer") is not None


def peers(case: Case) -> list[Callable[[Inputs], Call]]:
    if case.page_size is None:
        return [cudnn]
    if not has_flashinfer() or case.cache_type != torch.bfloat16:
        return []
    return (
        [flashinfer_latent] if case.is_latent else [flashinfer_cores, flashinfer_tensor_cores, flashinfer_xqa]
    )


def build(job: tuple[Callable[[Inputs], Call], Case]) -> None:
    """Calls a contender once, so that it compiles into its cache on disk."""
    contender, x = job[0], Inputs(job[1])
    contender(x)(*x.caches[0])
    torch.cuda.synchronize()


def rotating(
    x: Inputs, name: str, call: Call, turns: Iterator[tuple[torch.Tensor, torch.Tensor]]
) -> Callable[[], object]:
    """Checks a contender, and gives a function that calls it on the next cache."""
    result = call(*x.caches[0])
    for batch in {0, x.case.batch - 1}:
        expected = x.expected(batch)
        error = (result[batch].flatten() - expected).norm() / expected.norm()
        assert error < 0.01, f"{name} gave a wrong result for {x.case}"
    return lambda: call(*next(turns))


def measure(x: Inputs, calls: dict[str, Call], rounds: int = 9) -> dict[str, float]:
    turns = itertools.cycle(x.caches)
    contenders = {name: rotating(x, name, call, turns) for name, call in calls.items()}
    return gpu_seconds(contenders, rounds=rounds, calls=max(2, min(20, (4 << 30) // x.case.bytes_read)))


def report(title: str) -> None:
    rows, ratios = [], []
    for case in TABLES[title]:
        x = Inputs(case)
        seconds = measure(x, {contender.__name__: contender(x) for contender in (ours, *peers(case))})
        own = seconds.pop("ours")
        rates = round(case.bytes_read / own / 1e9), round(case.operations / own / 1e12)
        rows.append([case.batch, case.keys, case.heads, f"{own * 1e6:.1f}", *rates, "", "", ""])
        if seconds:
            best = min(seconds, key=seconds.__getitem__)
            ratios.append(seconds[best] / own)
            rows[-1][-3:] = best, f"{seconds[best] * 1e6:.1f}", ratios[-1]
        del x
    print(title)
    print_table(["batch", "keys", "heads", "us", "GB/s", "TFLOP/s", "best peer", "its us", "over it"], rows)
    if ratios:
        print(f"Over the best peer: geometric mean {geomean(ratios):.3f}, least {min(ratios):.3f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--build", action="store_true", help="only build FlashInfer's back ends")
    options = parser.parse_args()

    if has_flashinfer():
        cases = [TABLES[title][0] for title in ("paged", "latent")]
        in_processes(build, [(peer, case) for case in cases for peer in peers(case)])
    else:
        print("FlashInfer is not installed, so it is left out.")
    if not options.build:
        print(f"{card()}, cuDNN {torch.backends.cudnn.version()}\n")
        for title in options.tables:
            report(title)


if __name__ == "__main__":
    main()
