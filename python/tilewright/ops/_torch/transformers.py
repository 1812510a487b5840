"""Our attention as an `attn_implementation` of Hugging Face transformers.

transformers asks once for a mask, and hands it to each layer's attention. It passes on only a tensor
of four dimensions, and `torch.compile` can branch only on a shape. So our mask is an int32 view of
[mark, numbers, kind, reach], in which only the second axis has a stride:

- `mark` is neither 1 nor the batch. So no caller's mask passes for ours, and ours cannot be added to scores.
- `kind` is 1 plus the sum of the flags below.
- `reach` is 2 plus how many keys a query sees to its left, or 1 for all.
- With `_PACKED`, the numbers are the starts of the sequences. With `_NUMBERED`, they give each token's
  sequence. Otherwise they are each row's first key and then its length, if there is padding, and then a flag
  for each key, if there may be gaps in it.
"""

import dataclasses
import functools
import math
import sys
from typing import Any

import torch
from torch import Tensor

import tilewright as tw

NAME = "tilewright"
_CAUSAL, _BOTTOM_RIGHT, _PACKED, _NUMBERED = 1, 2, 4, 8
_REMEDY = 'use attn_implementation="sdpa" or "eager" for this'
_KNOWN_MASKS = ("causal_mask_function", "bidirectional_mask_function", "and_mask")
_OTHER_BIASES = ("position_bias", "attn_bias", "head_mask", "alibi")


def register() -> None:
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, describe_mask)


def describe_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Any,
    config: Any,
    device: Any,
    q_offset: Any = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    local_size: int | None = None,
    **hints: Any,
) -> Tensor:
    """Query i stands at the position `q_offset + i`, and key j at `kv_offset + j`."""
    name = mask_function.__name__.split(".")[-1]  # Under torch.compile it is qualified.
    is_chunked = local_size is not None and local_size == getattr(config, "attention_chunk_size", None)
    if hints.get("use_vmap") or is_chunked or name not in _KNOWN_MASKS:
        raise NotImplementedError(
            "Tilewright's attention takes causal masks, sliding windows, padding and packed sequences, but "
            f"this model builds another mask; {_REMEDY}"
        )
    if not torch.compiler.is_compiling() and _has_own_attention(type(config).__module__):
        raise NotImplementedError(
            f"transformers' {config.model_type} model computes attention by itself, and cannot call "
            "Tilewright's; load it with no attn_implementation"
        )
    kind = 0 if "allow_is_bidirectional_skip" in hints else _CAUSAL
    if attention_mask is not None:
        shape = tuple(attention_mask.shape)
        if len(shape) != 2 or shape[0] != batch_size or (kind == _CAUSAL and shape[1] < q_length):
            raise ValueError(
                f"attention_mask is {shape}, but the input is {batch_size, q_length}; pass [batch, length], "
                "with a flag for each cached and each new token"
            )
    reach = 1 if local_size is None else local_size + 2 - kind  # A causal window counts the query's own key.
    is_aligned = kind == _CAUSAL or local_size is not None
    if is_aligned and (isinstance(q_offset, Tensor) or q_offset != kv_offset):
        kind += _BOTTOM_RIGHT
    is_combined = name == "and_mask" and not hints.get("allow_is_causal_skip", True)
    if kind == _CAUSAL and is_combined and attention_mask is None and q_length == kv_length:
        is_first = _first_tokens(mask_function, batch_size, q_length, device)
        if _may_wait(is_first):
            kind, numbers = (
                kind + _PACKED,
                torch.nn.functional.pad(is_first, (0, 1), value=True).nonzero()[:, 0],
            )
        else:
            kind, numbers = kind + _NUMBERED, is_first.cumsum(0)
    else:
        # With no cache, `kv_length` is the mask's length, which may exceed that of the keys.
        is_cut = kind & _BOTTOM_RIGHT or (kind == _CAUSAL and attention_mask is not None)
        end = q_length + q_offset - kv_offset if is_cut else kv_length
        numbers = _bounds(attention_mask, batch_size, kv_offset, kv_length, end, kind, device)
    return numbers.int()[None, :, None, None].expand(_mark(batch_size), -1, kind + 1, reach)


def _mark(batch: int) -> int:
    return 3 if batch == 2 else 2


@functools.cache
def _has_own_attention(config_module: str) -> bool:
    """Older models, such as Bloom, ask for our mask but never look up our attention."""
    module = sys.modules.get(config_module.replace(".configuration_", ".modeling_"))
    names = dir(module) if config_module.startswith("transformers.models.") else []
    return "ALL_ATTENTION_FUNCTIONS" not in names and any(name.endswith("Attention") for name in names)


def _may_wait(tensor: Tensor) -> bool:
    """Whether the host may read a tensor's values, and choose a faster form of the mask by them."""
    return not (
        torch.compiler.is_compiling() or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def _first_tokens(mask_function: Any, batch: int, length: int, device: Any) -> Tensor:
    """A sequence starts at each token that does not see the one before it."""
    rows, tokens = torch.arange(batch, device=device)[:, None], torch.arange(length, device=device)[None]
    goes_on = mask_function(rows, 0, tokens, (tokens - 1).clamp(min=0)) & (tokens > 0)
    return ~goes_on.expand(batch, length).flatten()


def _bounds(
    mask: Tensor | None, batch: int, offset: int, keys: int, end: Any, kind: int, device: Any
) -> Tensor:
    """`end` counts the keys up to the last query's own. A static cache has more."""
    zeros = torch.zeros(batch, dtype=torch.int64, device=device)
    if mask is None:
        return zeros[:0] if not isinstance(end, Tensor) and end == keys else torch.cat([zeros, zeros + end])
    positions = torch.arange(keys, device=device)
    mask = mask[:, offset : offset + keys]
    mask = torch.nn.functional.pad(mask, (0, keys - mask.shape[1])) & (positions < end)
    if not kind & _BOTTOM_RIGHT and _may_wait(mask) and mask.all():
        return zeros[:0]
    lengths = zeros + end if kind & _BOTTOM_RIGHT else ((positions + 1) * mask).amax(1)
    firsts = torch.minimum(torch.where(mask, positions, keys).amin(1), lengths)
    has_gaps = not _may_wait(mask) or bool((mask.sum(1) != lengths - firsts).any())
    return torch.cat([firsts, lengths, *([mask.flatten()] if has_gaps else [])])


@dataclasses.dataclass
class _Scores:
    """Each field may be None."""

    cap: Any
    visible: Any  # [batch, keys]
    sequences: Any  # [batch, tokens]

    def __call__(self, scores: tw.Tile, batch: Any, head: Any, queries: tw.Tile, keys: tw.Tile) -> tw.Tile:
        if self.cap is not None:
            scores = self.cap * tw.tanh(scores * (1 / self.cap), approx=True)
        if self.visible is not None:
            scores = tw.where(self.visible[batch, keys] != 0, scores, -math.inf)
        if self.sequences is not None:
            scores = tw.where(
                self.sequences[batch, keys] == self.sequences[batch, queries], scores, -math.inf
            )
        return scores


def attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, length, dim], and gives [batch, length, heads, dim]."""
    _check(query, attention_mask, dropout, others)
    batch, _, length, _ = query.shape
    if attention_mask is None:  # The model has not asked for one.
        is_causal = (
            getattr(module, "is_causal", True) if others.get("is_causal") is None else others["is_causal"]
        )
        window = others.get("sliding_window")
        kind, left, numbers = (
            _CAUSAL + _BOTTOM_RIGHT if is_causal else 0,
            (window or 0) - 1,
            query.new_empty(0),
        )
    else:
        kind, left = _fixed(attention_mask.shape[2]) - 1, _fixed(attention_mask.shape[3]) - 2
        numbers = attention_mask[0, :, 0, 0]
    options: dict[str, Any] = {"causal": bool(kind & _CAUSAL), "scale": scaling, "sinks": s_aux}
    if left >= 0:
        options["window"] = left, left
    cap, visible, sequences = None if softcap is None else float(softcap), None, None
    starts = others.get("cu_seq_lens_q"), others.get("cu_seq_lens_k")
    if starts[0] is not None or starts[1] is not None:
        is_padded = numbers.shape[0] > 0 and not kind & (_PACKED | _NUMBERED)
        _check_starts(starts, is_padded, bool(kind & _CAUSAL) and key.shape[2] != length)
    if starts[0] is not None or kind & _PACKED:
        q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
        options["score"] = None if cap is None else _Scores(cap, None, None)
        out = tw.ops.attention_varlen(
            q, k, v, *(numbers if x is None else x.int() for x in starts), **options
        )
        return out.unflatten(0, (batch, length)), None
    if kind & _NUMBERED:
        sequences = numbers.unflatten(0, (batch, length))
    elif numbers.shape[0]:
        options["first_keys"], options["key_lengths"] = numbers[:batch], numbers[batch : 2 * batch]
        visible = numbers[2 * batch :].unflatten(0, (batch, -1)) if numbers.shape[0] > 2 * batch else None
    if not (cap is None and visible is None and sequences is None):
        options["score"] = _Scores(cap, visible, sequences)
    out = tw.ops.attention(query, key, value, bottom_right=bool(kind & _BOTTOM_RIGHT), **options)
    return out.transpose(1, 2).contiguous(), None


def _fixed(extent: int) -> int:
    """Makes `torch.compile` take a symbolic extent as a constant."""
    return range(extent).stop


def _check_starts(starts: tuple[Any, Any], is_padded: bool, has_cache: bool) -> None:
    if starts[0] is None or starts[1] is None:
        raise ValueError("only one of cu_seq_lens_q and cu_seq_lens_k is given; pass both")
    if is_padded or has_cache:
        raise NotImplementedError(
            "Tilewright's attention cannot combine cu_seq_lens_q with attention_mask or with cached keys; "
            "pass no attention_mask, and use_cache=False"
        )


def _check(query: Tensor, mask: Any, dropout: float, others: dict[str, Any]) -> None:
    lacking = [f"`{name}`" for name in _OTHER_BIASES if others.get(name) is not None]
    if dropout:
        lacking.append(f"dropout, and the config asks for {dropout}")
    if others.get("output_attentions"):
        lacking.append("weights to give for output_attentions")
    is_like_ours = isinstance(mask, Tensor) and mask.dtype == torch.int32 and mask.ndim == 4
    if mask is not None and not (is_like_ours and mask.shape[0] == _mark(query.shape[0])):
        lacking.append("arbitrary masks, only attention_mask of [batch, length]")
    if query.dtype == torch.float32 and not torch.is_autocast_enabled(query.device.type):
        raise TypeError(
            "Tilewright's attention takes 16-bit floats, but the model is float32; load it with "
            "dtype=torch.bfloat16, or run it under torch.autocast"
        )
    if lacking:
        raise NotImplementedError(f"Tilewright's attention has no {lacking[0]}; {_REMEDY}")
