"""Small random models with `attn_implementation="tilewright"`, against their own eager attention."""

import copy

import pytest
import torch
import transformers

import tilewright as tw

SIZES = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 50, "head_dim": 32}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.15, "pad_token_id": 0}
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 5},
    "qwen3": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8},
    "gpt_oss": {"sliding_window": 7, "num_local_experts": 1, "num_experts_per_tok": 1},
}
MASKS = {
    "whole": None,
    "left": [[1] * 12, [0] * 5 + [1] * 7],
    "right": [[1] * 12, [1] * 9 + [0] * 3],
    "gaps": [[1, 1, 0, 0] + [1] * 8, [0] * 2 + [1] * 10],
}


def pair(name, where, **changes):
    """The model in bfloat16 on our attention, and the same weights in float32 on eager attention."""
    tw.ops.register_transformers()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **MODELS.get(name, {}), **changes)
    ours = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="tilewright")
    ours = ours.to(where, torch.bfloat16)
    theirs = copy.deepcopy(ours).float()
    theirs.set_attn_implementation("eager")
    return ours, theirs


def inputs(where, mask="whole"):
    given = {"input_ids": torch.randint(3, 50, (2, 12), generator=torch.manual_seed(1)).to(where)}
    return given | (
        {} if MASKS[mask] is None else {"attention_mask": torch.tensor(MASKS[mask], device=where)}
    )


def assert_close(got, wanted):
    assert (got.float() - wanted).norm() < 0.04 * wanted.norm()


def check_training(ours, theirs, given):
    real = given.get("attention_mask", torch.ones_like(given["input_ids"])).bool()
    results = []
    for model in (ours, copy.deepcopy(theirs).bfloat16(), theirs):
        logits = model(**given, use_cache=False).logits[real].float()
        logits.square().mean().backward()
        gradients = [x.grad.flatten() for name, x in model.named_parameters() if "self_attn" in name]
        results.append([logits, torch.cat(gradients)])
    for got, rounded, wanted in zip(*results, strict=True):
        assert (got - wanted).norm() < 1.5 * (rounded - wanted).norm()


@pytest.mark.parametrize(
    ("name", "mask"),
    [*zip(MODELS, ["whole", "left", "right", "gaps", "left"], strict=True), ("llama", "right")],
)
def test_training(name, mask, where):
    check_training(*pair(name, where), inputs(where, mask))


@pytest.mark.parametrize(("name", "compiles"), [("llama", False), ("gemma2", False), ("mistral", True)])
def test_packed_sequences(name, compiles, where):
    ours, theirs = pair(name, where)
    positions = torch.tensor([[*range(8), *range(4)], [0, *range(11)]], device=where)
    if compiles:
        ours.compile(fullgraph=True, backend="aot_eager")
    check_training(ours, theirs, inputs(where) | {"position_ids": positions})


def test_padding_under_torch_compile(where):
    ours, theirs = pair("llama", where)
    ours.compile(fullgraph=True, backend="aot_eager")
    check_training(ours, theirs, inputs(where, "left"))


@pytest.mark.parametrize(
    ("name", "mask", "cache", "compiles"),
    [
        ("llama", "whole", "dynamic", False),
        ("llama", "left", "static", True),
        ("llama", "right", "dynamic", True),
        ("mistral", "left", "dynamic", False),
        ("qwen3", "left", "static", False),
        ("gemma2", "right", "static", False),
        ("gpt_oss", "left", "dynamic", False),
    ],
)
def test_generate(name, mask, cache, compiles, where):
    """Each step's logits are those of eager attention on the whole text so far."""
    (ours, theirs), given = pair(name, where), inputs(where, mask)
    if compiles:
        ours.forward = torch.compile(ours.forward, fullgraph=True, backend="aot_eager")
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "disable_compile": True}
    options |= {"output_logits": True, "return_dict_in_generate": True, "cache_implementation": cache}
    made = ours.generate(**given, **options)

    def same_tokens(sequence, so_far):
        return [made.sequences[sequence, len(so_far)].item()]

    wanted = theirs.generate(**given, **options, prefix_allowed_tokens_fn=same_tokens)
    assert_close(torch.stack(made.logits), torch.stack(wanted.logits))


def test_what_it_cannot_do_is_an_error(where):
    ours, given = pair("llama", where, attention_dropout=0.1)[0], inputs(where)
    with pytest.raises(NotImplementedError, match=r"no dropout, and the config asks for 0\.1"):
        ours.train()(**given)
    with pytest.raises(NotImplementedError, match="no arbitrary masks"):
        ours.eval()(**given, attention_mask=torch.zeros(2, 1, 12, 12, device=where))
    with pytest.raises(NotImplementedError, match="output_attentions"):
        ours(**given, output_attentions=True)
    with pytest.raises(NotImplementedError, match="builds another mask"):
        embedded = ours.model.embed_tokens(given["input_ids"])
        transformers.masking_utils.create_causal_mask(ours.config, embedded, None, None, or_mask_function=max)
    with pytest.raises(TypeError, match=r"dtype=torch\.bfloat16"):
        ours.float()(**given)


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_a_mask_of_integers_does_not_pass_for_ours(batch, where):
    ours, tokens = pair("llama", where)[0], torch.ones(batch, 12, dtype=torch.int64, device=where)
    for rows in (1, batch):
        with pytest.raises(NotImplementedError, match="no arbitrary masks"):
            ours(tokens, attention_mask=torch.ones(rows, 1, 12, 12, dtype=torch.int32, device=where))


@pytest.mark.parametrize("shape", [(1, 12), (3, 12), (2, 9), (2, 12, 12)])
@pytest.mark.parametrize("use_cache", [False, True])
def test_a_mask_of_another_shape_is_an_error(shape, use_cache, where):
    ours, mask = pair("llama", where)[0], torch.ones(shape, device=where)
    with pytest.raises(ValueError, match=r"but the input is \(2, 12\)"):
        ours(**inputs(where), attention_mask=mask, use_cache=use_cache)


def test_flags_after_the_last_token_are_ignored(where):
    (ours, theirs), given = pair("llama", where), inputs(where, "left")
    mask = given.pop("attention_mask")
    got = ours(**given, attention_mask=torch.nn.functional.pad(mask, (0, 3), value=1), use_cache=False)
    assert_close(got.logits[mask.bool()], theirs(**given, attention_mask=mask).logits[mask.bool()])


@pytest.mark.parametrize("name", ["bloom", "mpt"])
def test_a_model_with_its_own_attention_is_an_error(name, where):
    with pytest.raises(NotImplementedError, match=f"{name} model computes attention by itself"):
        pair(name, where)[0](**inputs(where))


def test_what_the_starts_of_sequences_go_with(where):
    (ours, theirs), tokens = pair("llama", where), inputs(where)["input_ids"]
    starts = torch.tensor([0, 12, 24], dtype=torch.int32, device=where)
    both = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    for name in both:
        with pytest.raises(ValueError, match="pass both"):
            ours(tokens, **{name: starts})
    with pytest.raises(NotImplementedError, match="cannot combine cu_seq_lens_q"):
        ours(**inputs(where, "left"), **both)
    first = ours(tokens, attention_mask=torch.ones_like(tokens), **both)  # This mask hides nothing.
    assert_close(first.logits, theirs(tokens).logits)
    with pytest.raises(NotImplementedError, match="cannot combine cu_seq_lens_q"):
        ours(tokens, past_key_values=first.past_key_values, **both)


def test_the_starts_of_a_flattening_collator(where):
    ours, theirs = pair("llama", where)
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    given = collate([{"input_ids": list(range(3, 3 + count))} for count in (7, 2, 5)])
    check_training(ours, theirs, {name: x.to(where) for name, x in given.items() if torch.is_tensor(x)})
