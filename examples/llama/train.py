"""Fine-tunes a Llama on a text file, and saves it as a Hugging Face checkpoint.

python examples/llama/train.py README.md [--model NAME] [--steps 100] [--save FOLDER]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from model import DEFAULT, DEVICE, Llama, running
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer


def train(model, tokens, steps, batch, length, rate):
    """Takes AdamW's steps on random stretches of the tokens, and returns each step's loss."""
    if len(tokens) < length or min(steps, batch, length - 1) < 1:
        raise ValueError(f"the text has {len(tokens)} tokens; choose a length from 2 to that, and some steps")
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a file in UTF-8")
    parser.add_argument("--model", default=DEFAULT, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=8 if DEVICE == "cuda" else 1)
    parser.add_argument("--length", type=int, default=512 if DEVICE == "cuda" else 16)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--save", type=Path, help="a new folder")
    options = parser.parse_args()
    if options.save and (options.save.exists() or not options.save.parent.is_dir()):
        parser.error(f"--save needs a new folder in one that exists, and {options.save} is none")

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text(encoding="utf-8"), verbose=False).input_ids
    theirs = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16).to(DEVICE)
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
