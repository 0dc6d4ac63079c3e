"""The tail's forward and backward passes as CUDA graphs, which a GPU replays with one launch each."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from onlearn.trainer.network.device import autocast
from onlearn.trainer.network.trunk_tail import Tail

log = logging.getLogger(__name__)

MOST_SHAPES = 8  # each keeps its activations
TOLERANCE = 0.05  # of the length of the embeddings, and of the gradient


class _Pass(nn.Module):
    """Capturing replaces a module's `forward`, so each shape needs a module of its own."""

    def __init__(self, tail: Tail, bfloat16: bool) -> None:
        super().__init__()
        self.tail, self.in_bfloat16 = tail, bfloat16

    def forward(self, features: Tensor) -> Tensor:
        with autocast(features.device, self.in_bfloat16):
            return self.tail(features).float()


class GraphedTail:
    """For one forward and backward pass at a time. If a graph fails, all run eagerly from then on."""

    def __init__(self, tail: Tail, bfloat16: bool) -> None:
        self._eager = _Pass(tail, bfloat16)
        self.graphs: dict[torch.Size, Callable[[Tensor], Tensor]] = {}
        self.has_failed = False

    def __call__(self, features: Tensor) -> Tensor:
        is_new = features.shape not in self.graphs and len(self.graphs) < MOST_SHAPES
        if is_new and features.device.type != "cpu" and not self.has_failed:
            try:
                self.graphs[features.shape] = self._capture(features)
            except Exception as error:  # torch and the driver raise many kinds
                log.warning("steps run without CUDA graphs, which failed: %s", str(error).partition("\n")[0])
                self.graphs, self.has_failed = {}, True
        return self.graphs.get(features.shape, self._eager)(features)

    def _capture(self, features: Tensor) -> Callable[[Tensor], Tensor]:
        own = _Pass(self._eager.tail, self._eager.in_bfloat16)
        graphed: Any = torch.cuda.make_graphed_callables(own, (features.clone(),), allow_unused_input=True)
        other = features.roll(1, 0)  # a graph that ignored its input would still be right for the first
        for result, expected in zip(_outputs(graphed, other), _outputs(self._eager, other), strict=True):
            if not (result - expected).norm() <= TOLERANCE * expected.norm():
                raise ArithmeticError("a replay differs from the eager pass")
        return graphed


def _outputs(module: nn.Module, features: Tensor) -> tuple[Tensor, Tensor]:
    embeddings = module(features)
    gradients = torch.autograd.grad(
        embeddings[0, ::2].sum(), list(module.parameters()), materialize_grads=True
    )
    return embeddings.detach().clone(), torch.cat([gradient.flatten() for gradient in gradients])
