"""examples/llama against transformers."""

import copy
import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers

FOLDER = Path(__file__).parents[2] / "examples" / "llama"


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(FOLDER)
        return SimpleNamespace(
            **{name: importlib.import_module(name) for name in ("model", "generate", "train")}
        )


def small(where):
    torch.manual_seed(0)
    sizes = {"hidden_size": 192, "intermediate_size": 160, "num_attention_heads": 3, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, vocab_size=300, initializer_range=0.08)
    with torch.device(where):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def error(got, wanted):
    return (got.float() - wanted).norm() / wanted.norm()


def test_loss_and_gradients(example, where):
    tokens, shared = torch.randint(300, (2, 21), device=where), small(where)
    theirs, ours = copy.deepcopy(shared).float(), example.model.Llama(shared)
    loss, wanted = ours.loss(tokens), theirs(tokens, labels=tokens).loss
    (loss + wanted).backward()
    for weight in theirs.parameters():
        weight.data = weight.grad
    assert error(loss, wanted) < 0.005
    for got, expected in zip(ours.parameters(), example.model.Llama(theirs).parameters(), strict=True):
        assert error(got.grad, expected) < 0.04


@pytest.mark.parametrize(("bits", "slack"), [(16, 0.1), (4, 1.5)])
def test_each_generated_token_is_the_likeliest(bits, slack, example, where):
    shared, prompts = small(where), [[5, 6, 7], list(range(100, 115))]
    theirs, ours = copy.deepcopy(shared).float(), example.model.Llama(shared)
    answers = example.generate.generate(ours.quantise() if bits == 4 else ours, prompts, 4)
    for prompt, answer in zip(prompts, answers, strict=True):
        logits = theirs(torch.tensor([prompt + answer], device=where)).logits[0, len(prompt) - 1 : -1]
        assert len(answer) == 4 and (logits.amax(1) - logits[range(4), answer]).max() < slack


def test_training_lowers_the_loss_and_changes_the_checkpoint(example, where):
    shared, tokens = small(where), list(range(9))
    before = shared.model.layers[0].self_attn.k_proj.weight.clone()
    first, second = example.train.train(example.model.Llama(shared), tokens, 2, 1, 9, 1e-3)
    assert second < 0.9 * first and not torch.equal(before, shared.model.layers[0].self_attn.k_proj.weight)


@pytest.fixture
def command(example, where, tmp_path, monkeypatch):
    """Runs a command of the example in a folder that holds the checkpoint `tiny` and the file `text`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(example.model, "DEVICE", where)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(300)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for part in (small("cpu"), transformers.PreTrainedTokenizerFast(tokenizer_object=words)):
        part.save_pretrained("tiny")
    Path("text").write_text(" ".join(f"w{i}" for i in range(9)))

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, "--model", "tiny", *arguments])
        getattr(example, name).main()

    return run


def test_a_saved_model_has_learnt_its_text(command, capsys):
    command("train", "text", "--steps=6", "--batch=1", "--length=9", "--rate=2e-3", "--save=tuned")
    command("generate", "w0 w1 w2", "--model=tuned", "--tokens=3", "--top-k=1")
    assert capsys.readouterr().out.endswith("w3 w4 w5\n\n")
    assert sorted(path.name for path in Path().iterdir()) == ["text", "tiny", "tuned"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "text", "--save=tiny"], "tiny exists"),
        (["train", "text", "--save=missing/tuned"], "missing is no folder"),
        (["train", "missing"], "cannot read missing"),
        (["train", "text", "--length=10"], "the text has 9 tokens"),
        (["train", "text", "--batch=0"], "choose at least"),
        (["train", "text", "--model=./missing"], "./missing is no folder"),
        (["generate", ""], "a prompt has no tokens"),
        (["generate", "w1", "--tokens=2048"], "may need 2049"),
    ],
)
def test_bad_input_to_the_commands(arguments, words, command, capsys):
    with pytest.raises((SystemExit, OSError, ValueError)) as caught:
        command(*arguments)
    assert words in str(caught.value) + capsys.readouterr().err


def test_real_weights_in_the_simulator(example, monkeypatch):
    monkeypatch.setattr(example.model, "DEVICE", "cpu")
    name = example.model.DEFAULT
    tokens = transformers.AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="pt")
    with torch.no_grad(), example.model.running():
        wanted = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(
            **tokens
        ).logits[:, -1]
        logits = example.model.Llama.load(name).next_logits(tokens.input_ids)
    assert logits.argmax() == wanted.argmax() and error(logits, wanted) < 0.03
