"""Generates text with a paged cache. On a GPU, each token is one replay of a CUDA graph.

python examples/llama/generate.py "What is a GPU?" ["Another prompt" ...] [--model NAME] [--bits 4]
"""

import argparse
import sys
from typing import Any

import fused
import torch
from model import DEFAULT, Llama, running
from steps import Cache
from tqdm import tqdm
from transformers import AutoTokenizer, PreTrainedTokenizerBase

import tilewright as tw

PAGE = 16
CHECK_EVERY = 16  # Tokens between two looks at whether all sequences have ended. A look waits for the GPU.
Texts = list[list[int]]  # The tokens of each sequence.


class Generator:
    """Continues a batch of prompts by up to `count` tokens each."""

    @torch.no_grad()
    def __init__(
        self,
        model: Llama,
        prompts: Texts,
        count: int,
        temperature: float = 1.0,
        top_k: int = 1,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> None:
        config, device, longest = model.config, model.head.device, max(map(len, prompts)) + count
        if not all(prompts):
            raise ValueError("a prompt has no tokens; give it some text")
        if longest > len(model.angles):
            raise ValueError(
                f"the model takes {len(model.angles)} tokens, but a prompt and its answer may need "
                f"{longest}; shorten the prompt, or ask for fewer tokens"
            )
        if not (temperature > 0 and 0 < top_k <= fused.CANDIDATES and 0 < top_p <= 1):
            raise ValueError(
                f"choose a temperature above 0, top_k from 1 to {fused.CANDIDATES}, and top_p up to 1"
            )
        if config.vocab_size > fused.ROWS * fused.COLUMNS:
            raise ValueError(f"the vocabulary has {config.vocab_size} tokens; raise ROWS in fused.py")
        self.model, self.sampling = model, (float(temperature), top_k, float(top_p), seed)

        # Each sequence gets the pages that it can need. A server would hand them out as sequences grow.
        needs = torch.tensor([tw.cdiv(len(prompt) + count, PAGE) for prompt in prompts])
        self.table = ((needs.cumsum(0) - needs)[:, None] + torch.arange(needs.max())).int().to(device)
        shape = len(model.layers), 2, int(needs.sum()), PAGE, config.num_key_value_heads, config.head_dim
        self.pages = model.head.new_empty(shape)
        self.lengths = torch.tensor([*map(len, prompts)], dtype=torch.int32, device=device)
        self.tokens, self.history = (self.lengths.new_zeros(len(prompts), size) for size in (1, longest))

        logits = [
            model.next_logits(torch.tensor([prompt], device=device), self._cache(slice(index, index + 1)))
            for index, prompt in enumerate(prompts)
        ]
        self._sample(torch.cat(logits))
        self.graph = None

    def _cache(self, sequences: slice) -> list[Cache]:
        return [(pages, self.table[sequences], self.lengths[sequences]) for pages in self.pages]

    def _sample(self, logits: torch.Tensor) -> None:
        fused.sample[len(logits)](logits, self.tokens, self.history, self.lengths, *self.sampling)

    def _launch(self) -> None:
        self._sample(self.model.next_logits(self.tokens, self._cache(slice(None))))

    @torch.no_grad()
    def step(self) -> None:
        """Adds a token to each sequence. The first step compiles the kernels, and then captures them."""
        if self.graph is not None:
            return self.graph.replay()
        self._launch()
        if self.pages.is_cuda:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self._launch()
            self.graph = graph


def generate(model: Llama, prompts: Texts, count: int, end: int | None = None, **sampling: Any) -> Texts:
    """Returns the new tokens of each prompt, up to the token `end`."""
    generator = Generator(model, prompts, count, **sampling)

    def answers() -> Texts:
        rows = zip(generator.history.tolist(), prompts, generator.lengths.tolist(), strict=True)
        return [row[len(prompt) : length] for row, prompt, length in rows]

    for made in tqdm(range(1, count), "generating", unit="token", delay=1, leave=False):
        should_look = generator.graph is None or made % CHECK_EVERY == 0
        if should_look and all(end in answer for answer in answers()):
            break
        generator.step()
    return [answer[: answer.index(end)] if end in answer else answer for answer in answers()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default=DEFAULT, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--bits", type=int, choices=(16, 4), default=16)
    parser.add_argument("--tokens", type=int, default=64, help="the most new tokens")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--top-k", type=int, default=40, help="1 always takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "seed")}

    with running():
        model = Llama.load(options.model, options.bits)
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        prompts = [_encode(tokenizer, text) for text in options.prompts]
        for answer in generate(model, prompts, options.tokens, tokenizer.eos_token_id, **sampling):
            print(tokenizer.decode(answer), end="\n\n")


def _encode(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    if tokenizer.chat_template is None:
        return tokenizer(text).input_ids
    chat = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
