"""A timm vision transformer as a trunk's layers and a tail."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from onlearn.trainer.parts import Tail


def is_plain_transformer(model: Any) -> bool:
    if type(model) is not VisionTransformer or model.global_pool != "token":
        return False
    blocks: list[Any] = list(model.blocks)
    return all(
        type(block) is Block
        and type(block.attn) is Attention
        and block.attn.qkv.bias is not None
        and getattr(block.attn, "gate", None) is None
        for block in blocks
    )


class TokenStem(nn.Module):
    """All that the model does before its first block. Takes the model's blocks and norm away."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model.blocks, model.norm = nn.Sequential(), nn.Identity()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)


class TokenBlock(nn.Module):
    """A block with its attention written out, which on a CPU in bfloat16 beats the fused kernel."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.block.attn.qkv(self.block.norm1(tokens)).chunk(3, dim=-1)
        return self._finish(tokens, query, key, value)

    def class_token(self, tokens: Tensor) -> Tensor:
        """`self(tokens)[:, :1]` at a sixth of the cost: the other tokens need only keys and values."""
        normed, qkv = self.block.norm1(tokens), self.block.attn.qkv
        width = qkv.out_features // 3
        query = F.linear(normed[:, :1], qkv.weight[:width], qkv.bias[:width])
        key, value = F.linear(normed, qkv.weight[width:], qkv.bias[width:]).chunk(2, dim=-1)
        return self._finish(tokens[:, :1], query, key, value)

    def _finish(self, tokens: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        query, key, value = (  # [batch, heads, tokens, head width]
            part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2) for part in (query, key, value)
        )
        weights = torch.softmax(attention.scale * attention.q_norm(query) @ attention.k_norm(key).mT, dim=-1)
        mixed = (weights @ value).transpose(1, 2).flatten(2)
        tokens = tokens + block.ls1(attention.proj(attention.norm(mixed)))
        return tokens + block.ls2(block.mlp(block.norm2(tokens)))


class TransformerTail(Tail):
    """The embedding is the class token. The last of `layers` is the model's final norm."""

    def __init__(self, layers: list[nn.Module], model: Any) -> None:
        super().__init__(layers)
        self.prefix_tokens: int = model.num_prefix_tokens
        self.grid_size: tuple[int, int] = model.patch_embed.grid_size

    def forward(self, features: Tensor) -> Tensor:
        layers: list[Any] = list(self.layers)
        *blocks, norm = layers
        for block in blocks[:-1]:
            features = block(features)
        return norm((blocks[-1].class_token(features) if blocks else features)[:, 0].float())

    def grid(self, features: Tensor) -> Tensor | None:
        return features[:, self.prefix_tokens :].unflatten(1, self.grid_size)
