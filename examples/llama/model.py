"""A Llama whose heavy steps are all `tw.ops` or the kernels beside this file."""

import contextlib
import math
from pathlib import Path
from typing import Any, Self

import torch
from steps import AddAndNormalise, Attend, Cache, FeedForward
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig

import tilewright as tw
from tilewright.ops import epilogue as ep

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def running() -> contextlib.AbstractContextManager[Any]:
    """With no GPU, the model runs inside this block, in the simulator."""
    return contextlib.nullcontext() if DEVICE == "cuda" else tw.simulating()


def checkpoint(name: str) -> nn.Module:
    """Loads transformers' model. `name` is a folder, or a model on the Hugging Face hub."""
    try:
        _check(AutoConfig.from_pretrained(name))
    except OSError as error:
        if Path(name).is_dir():
            raise
        raise OSError(
            f"{name} is no folder, and the hub did not give a model of that name: {error}"
        ) from error
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(DEVICE)


class Product(nn.Module):
    """The weights of linear layers that share their input, side by side. The layers keep views of it."""

    def __init__(self, *layers: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.cat([layer.weight.detach() for layer in layers]))
        self.packed = None
        for layer, part in zip(layers, self.weight.data.split([x.out_features for x in layers]), strict=True):
            layer.weight.data = part

    @property
    def b(self) -> Any:
        return self.weight.T if self.packed is None else self.packed

    def quantise(self) -> None:
        """Rounds to 16 even levels over the range of each group of inputs."""
        groups = self.weight.detach().T.float().unflatten(0, (-1, math.gcd(self.weight.shape[1], 128)))
        low, high = groups.amin(1, keepdim=True).clamp(max=0), groups.amax(1, keepdim=True).clamp(min=0)
        scales = ((high - low) / 15).clamp(min=1e-6).to(self.weight.dtype)
        zeros = (-low / scales).round()
        codes = (groups / scales + zeros).round().clamp(0, 15)
        self.packed = tw.ops.pack_4bit(codes.flatten(0, 1).byte(), scales[:, 0], zeros[:, 0].char())
        del self.weight


class Layer(nn.Module):
    def __init__(self, theirs: nn.Module) -> None:
        super().__init__()
        attention, mlp = theirs.self_attn, theirs.mlp
        self.first_norm = theirs.input_layernorm.weight
        self.second_norm = theirs.post_attention_layernorm.weight
        self.qkv = Product(attention.q_proj, attention.k_proj, attention.v_proj)
        self.out = Product(attention.o_proj)
        self.gate_and_up, self.down = Product(mlp.gate_proj, mlp.up_proj), Product(mlp.down_proj)

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None,
        shape: torch.Size,
        angles: Tensor,
        config: PreTrainedConfig,
        cache: Cache | None,
    ) -> tuple[Tensor, Tensor]:
        """`x` and `residual` are [tokens, width]. Their sum is the layer's input, and then its output."""
        residual, x = AddAndNormalise.apply(x, residual, self.first_norm, config.rms_norm_eps)
        qkv = tw.ops.gemm(x, self.qkv.b).view(*shape, -1, config.head_dim)
        x = Attend.apply(qkv, angles, config.num_attention_heads, cache).view(len(x), -1)
        x = tw.ops.gemm(x, self.out.b)
        residual, x = AddAndNormalise.apply(x, residual, self.second_norm, config.rms_norm_eps)
        if torch.is_grad_enabled():
            return FeedForward.apply(x, self.gate_and_up.b, self.down.b), residual
        return tw.ops.gemm(tw.ops.gemm(x, self.gate_and_up.b, epilogue=ep.swiglu), self.down.b), residual


class Llama(nn.Module):
    """Shares the weights of transformers' `LlamaForCausalLM`."""

    def __init__(self, theirs: nn.Module) -> None:
        super().__init__()
        self.config = config = theirs.config
        _check(config)
        self.embedding, self.head = theirs.model.embed_tokens, theirs.lm_head.weight
        self.layers, self.norm = nn.ModuleList(map(Layer, theirs.model.layers)), theirs.model.norm.weight
        frequencies = theirs.model.rotary_emb.inv_freq.float()
        positions = torch.arange(config.max_position_embeddings, device=frequencies.device)
        angles = positions[:, None] * frequencies
        self.register_buffer("angles", torch.stack([angles.cos(), angles.sin()], 1), persistent=False)

    @classmethod
    def load(cls, name: str, bits: int = 16) -> Self:
        """4 bits are for generating only."""
        model = cls(checkpoint(name))
        return model.quantise() if bits == 4 else model

    def quantise(self) -> Self:
        for module in self.modules():
            if isinstance(module, Product):
                module.quantise()
        return self

    def forward(self, tokens: Tensor, cache: list[Cache] | None = None) -> Tensor:
        """Returns the last hidden states of [batch, length] tokens. `cache` is a list, by layer."""
        if tokens.shape[1] > len(self.angles):
            raise ValueError(
                f"the model takes {len(self.angles)} tokens, but got {tokens.shape[1]}; cut them"
            )
        x, residual = self.embedding(tokens.flatten()), None
        for index, layer in enumerate(self.layers):
            x, residual = layer(x, residual, tokens.shape, self.angles, self.config, cache and cache[index])
        _, x = AddAndNormalise.apply(x, residual, self.norm, self.config.rms_norm_eps)
        return x.view(*tokens.shape, -1)

    def loss(self, tokens: Tensor) -> Tensor:
        """The mean cross entropy of each next token."""
        targets = nn.functional.pad(tokens[:, 1:], (0, 1), value=-100)
        return tw.ops.linear_cross_entropy(self(tokens), self.head, targets)

    def next_logits(self, tokens: Tensor, cache: list[Cache] | None = None) -> Tensor:
        return tw.ops.gemm(self(tokens, cache)[:, -1], self.head.T, out_dtype=tw.float32)


def _check(config: PreTrainedConfig) -> None:
    is_llama = config.model_type == "llama" and config.hidden_act == "silu"
    if not is_llama or config.attention_bias or config.mlp_bias:
        raise ValueError(f"this is a {config.model_type} model; choose a Llama with SiLU and no biases")
    if (kind := config.rope_parameters["rope_type"]) not in ("default", "linear", "llama3"):
        raise ValueError(
            f"this model scales its rotary embedding by {kind!r}; choose one with none, or Llama 3's"
        )
