"""Times examples/llama beside transformers: eager, under torch.compile, and with Liger-Kernel.

The model has 16 layers of width 2048 and random bfloat16 weights. Each contender gets a process, so that they
compile together and their memory is counted apart; then they are timed one at a time. Loss and gradients are
compared with those of eager transformers. All of training at once takes about 100 GB; on a smaller card, pass
`--only eager ours`, and so on.

    python benchmarks/llama.py [--work training decoding] [--only NAME ...]
"""

import argparse
import importlib.util
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import card, gpu_seconds, print_table

sys.path.append(str(Path(__file__).parents[1] / "examples" / "llama"))
from generate import Generator
from model import Llama

BATCH, LENGTH, CACHED, SPARE = 4, 4096, 1024, 128
SIZES = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
SIZES |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": LENGTH}
CONTENDERS = {"training": ("eager", "compiled", "Liger", "ours"), "decoding": ("compiled", "ours", "4 bits")}
Calls = dict[int, Callable[[], Any]]  # By the size of the batch.


def random_model() -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**SIZES, tie_word_embeddings=True)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def random_tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(SIZES["vocab_size"], (batch, length), generator=torch.manual_seed(1)).cuda()


def training(name: str) -> Calls:
    """The call gives the loss and samples of the gradients, from the first layer to the last."""
    theirs, tokens = random_model().train(), random_tokens(BATCH, LENGTH)
    if name == "Liger":
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama(model=theirs)
    if name == "ours":
        model = Llama(theirs)
        first, loss_of = model.layers[0], model.loss
        watched = first.qkv.weight, first.first_norm, model.layers[-1].down.weight, model.head
    else:
        model, first = torch.compile(theirs) if name == "compiled" else theirs, theirs.model.layers[0]
        watched = first.self_attn.q_proj.weight, first.input_layernorm.weight
        watched += theirs.model.layers[-1].mlp.down_proj.weight, theirs.lm_head.weight

        def loss_of(tokens: torch.Tensor) -> torch.Tensor:
            return model(tokens, labels=tokens, use_cache=False).loss

    def step() -> list[torch.Tensor]:
        (loss := loss_of(tokens)).backward()
        samples = [loss.detach(), *(weight.grad[:256].clone() for weight in watched)]
        model.zero_grad()
        return samples

    return {BATCH: step}


@torch.no_grad()
def decoding(name: str, batches: tuple[int, ...]) -> Calls:
    """Each call makes one token for each sequence, by one replay of a CUDA graph."""
    theirs, calls = random_model().eval(), Calls()
    model = theirs if name == "compiled" else Llama(theirs)
    if name == "4 bits":
        model.quantise()
    for batch in batches:
        prompts = random_tokens(batch, CACHED)
        if name == "compiled":
            calls[batch] = compiled_step(theirs, prompts)
        else:
            calls[batch] = Generator(model, prompts.tolist(), SPARE).step
    return calls


def compiled_step(model: Any, prompts: torch.Tensor) -> Callable[[], Any]:
    cache = transformers.StaticCache(model.config, max_cache_len=CACHED + SPARE)
    tokens = model(prompts, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    @torch.compile(dynamic=False)
    def step() -> None:
        tokens.copy_(model(tokens, past_key_values=cache).logits.argmax(-1))

    step()
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return lambda: (graph.replay(), step)  # The closure keeps the cache alive.


def measure(work: str, name: str, batches: tuple[int, ...], turn: Any, ready: Any) -> dict[int, Any]:
    """Returns the seconds, the peak of memory and the samples, for each size of batch."""
    try:
        calls = training(name) if work == "training" else decoding(name, batches)
        if name != "eager":  # It compiles nothing, and needs the most memory.
            for call in calls.values():
                call()
            torch.cuda.empty_cache()
    finally:
        ready.wait()
    with turn:
        samples = {batch: call() for batch, call in calls.items()}
        torch.cuda.reset_peak_memory_stats()
        seconds = (
            gpu_seconds(calls, rounds=3, calls=1) if work == "training" else gpu_seconds(calls, rounds=5)
        )
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.empty_cache()
    kept = [x.float().cpu().numpy() for x in samples[BATCH]] if work == "training" else None
    return {batch: (seconds[batch], peak, kept) for batch in calls}


def report_training(results: dict[str, Any]) -> None:
    eager, rows = results["eager"][BATCH], []
    for name, result in results.items():
        seconds, peak, samples = result[BATCH]
        errors = [
            ((a - b) ** 2).sum() ** 0.5 / (b**2).sum() ** 0.5 for a, b in zip(samples, eager[2], strict=True)
        ]
        assert errors[0] < 1e-3 and max(errors) < 0.1, f"{name} is off by {errors}"
        rows.append(
            [name, f"{1e3 * seconds:.1f}", eager[0] / seconds, f"{peak / 1e9:.1f}", float(max(errors))]
        )
    print_table(
        ["forward and backward", "ms", "over eager", "peak GB", "gradients' distance from eager"], rows
    )


def report_decoding(results: dict[str, Any]) -> None:
    rows = [
        [name, batch, 1e3 * seconds, results["compiled"][batch][0] / seconds if "compiled" in results else ""]
        for name, result in results.items()
        for batch, (seconds, *_) in result.items()
    ]
    print_table(["one token", "batch", "ms", "over compiled"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--only", nargs="+", choices=("eager", "compiled", "Liger", "ours", "4 bits"))
    parser.add_argument("--batches", nargs="+", type=int, default=(1, 32), help="of decoding")
    options = parser.parse_args()
    print(f"{card()}, transformers {transformers.__version__}")
    names = {"eager", *(options.only or sum(CONTENDERS.values(), ()))}
    if "Liger" in names and not importlib.util.find_spec("liger_kernel"):
        print("Liger-Kernel is not installed, and is left out.")
        names.remove("Liger")
    jobs = [(work, name) for work in options.work for name in CONTENDERS[work] if name in names]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = tuple(options.batches), manager.Lock(), manager.Barrier(len(jobs))
        futures = {job: pool.submit(measure, *job, *shared) for job in jobs}
        for job, future in futures.items():
            if error := future.exception():
                print(f"{job} failed: {error!r}{error.__cause__}")
    for work in options.work:
        results = {
            name: f.result() for (own, name), f in futures.items() if own == work and not f.exception()
        }
        (report_training if work == "training" else report_decoding)(results)
    sys.exit(any(future.exception() for future in futures.values()))


if __name__ == "__main__":
    main()
