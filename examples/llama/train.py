"""Fine-tunes a Llama on a text file, and saves it as a Hugging Face checkpoint.

python examples/llama/train.py README.md [--model NAME] [--steps 100] [--save FOLDER]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch
from model import DEFAULT, DEVICE, Llama, checkpoint, running
from tqdm import tqdm
from transformers import AutoTokenizer


def train(model: Llama, tokens: list[int], steps: int, batch: int, length: int, rate: float) -> list[float]:
    """Takes AdamW's steps on random stretches of the tokens, and returns each step's loss."""
    if min(steps, batch, length - 1) < 1:
        raise ValueError(f"steps, batch and length are {steps, batch, length}; choose at least (1, 1, 2)")
    if len(tokens) < length:
        raise ValueError(f"the text has {len(tokens)} tokens, fewer than the length of {length}; add text")
    # A small step would be lost in a 16-bit weight, so the optimiser keeps float32 copies.
    weights = list(model.parameters())
    copies = [weight.detach().float() for weight in weights]
    optimiser, losses = torch.optim.AdamW(copies, rate, fused=True), []
    stretches = torch.tensor(tokens, device=model.head.device).unfold(0, length, 1)
    for _ in (progress := tqdm(range(steps), "training", unit="step")):
        loss = model.loss(stretches[torch.randint(len(stretches), (batch,))])
        for copy, gradient in zip(copies, torch.autograd.grad(loss, weights), strict=True):
            copy.grad = gradient.float()
        optimiser.step()
        for weight, copy in zip(weights, copies, strict=True):
            weight.data.copy_(copy)
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default=DEFAULT, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=8 if DEVICE == "cuda" else 1)
    parser.add_argument("--length", type=int, default=512 if DEVICE == "cuda" else 16)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--save", type=Path, help="a new folder")
    options = parser.parse_args()
    if options.save and os.path.lexists(options.save):
        parser.error(f"{options.save} exists; give --save a new folder")
    if options.save and not (options.save.parent.is_dir() and os.access(options.save.parent, os.W_OK)):
        parser.error(f"{options.save.parent} is no folder that can be written; give --save another place")

    try:
        text = options.text.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text} ({error}); name a text file in UTF-8")
    theirs = checkpoint(options.model)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(text, verbose=False).input_ids
    with running():
        losses = train(Llama(theirs), tokens, options.steps, options.batch, options.length, options.rate)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")
    if options.save:
        with tempfile.TemporaryDirectory(dir=options.save.parent) as staging:  # The folder appears whole.
            for part in (theirs, tokenizer):
                part.save_pretrained(Path(staging, "model"))
            Path(staging, "model").rename(options.save)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
