"""Muon (Jordan et al., 2024) for convolutional networks. torch's own takes no kernels, and no biases or scales."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 4
_ADAM_STEP_SIZE = 0.2  # the typical RMS of Adam's updates, so that one learning rate suits both rules
_THINNEST_MATRIX = 8
_BLOCK_ROWS = 96  # the work grows with the square of the rows that are orthogonalised together


def _is_matrix(tensor: Tensor) -> bool:
    return tensor.ndim > 1 and min(len(tensor), tensor.numel() // len(tensor)) >= _THINNEST_MATRIX


def _blocks(direction: Tensor) -> Sequence[Tensor]:
    """Views of a kernel as wide matrices, with a row for each filter unless filters outnumber their own weights."""
    rows, columns = len(direction), direction.numel() // len(direction)
    matrix = direction.as_strided((rows, columns), (columns, 1))  # the order within a filter does not matter
    return (matrix if rows <= columns else matrix.T).tensor_split(math.ceil(min(rows, columns) / _BLOCK_ROWS))


def _whiteners(grams: Tensor) -> Tensor:
    """For each XXᵀ, the matrix that does to X what the Newton-Schulz iteration would. X itself is far larger."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    identity = torch.eye(grams.shape[1], dtype=grams.dtype, device=grams.device)
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
    grams, whiteners = grams / squared_norms, identity * squared_norms.rsqrt()
    for iteration in range(_ITERATIONS):
        step = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic).add_(identity, alpha=linear)
        whiteners = step @ whiteners
        if iteration + 1 < _ITERATIONS:
            grams = step @ grams @ step
    return whiteners


def _orthogonalise(directions: list[Tensor]) -> None:
    """In place, bring each block's singular values near to each other."""
    by_rows = defaultdict(list)
    for block in (block for direction in directions for block in _blocks(direction)):
        by_rows[len(block)].append(block)
    for blocks in by_rows.values():
        grams = torch.stack([block @ block.T for block in blocks])
        # The iteration magnifies rounding errors, and a GPU may be set to round single precision to TF32.
        whiteners = _whiteners(grams.double() if grams.is_cuda else grams).to(grams.dtype)
        for block, whitener in zip(blocks, whiteners, strict=True):
            block.copy_((whitener * (_ADAM_STEP_SIZE * block.shape[1] ** 0.5)) @ block)


class Muon(torch.optim.Optimizer):
    """Steps each kernel along its orthogonalised Nesterov momentum. Vectors and thin matrices get AdamW."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        momentum: float = 0.9,
        weight_decay: float = 0.03,
        cuda_graphs: bool = True,
    ) -> None:
        if lr < 0 or not 0 <= momentum < 1 or weight_decay < 0:
            raise ValueError(f"Need lr ≥ 0, momentum in [0, 1), weight_decay ≥ 0: {lr}, {momentum}, {weight_decay}.")
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "fused": True})
        self.cuda_graphs = cuda_graphs
        self._workspaces: dict[tuple[int, ...], tuple[list[Tensor], Callable[[], None]]] = {}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            learning = [weight for weight in group["params"] if weight.grad is not None]
            if matrices := [weight for weight in learning if _is_matrix(weight)]:
                self._muon(matrices, group)
            if others := [weight for weight in learning if not _is_matrix(weight)]:
                self._adamw(others, group)

    def _kept(self, weights: list[Tensor], name: str, make: Callable[[Tensor], Tensor]) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = make(weight)
        return [self.state[weight][name] for weight in weights]

    def _muon(self, weights: list[Any], group: dict[str, Any]) -> None:
        gradients, momenta = [weight.grad for weight in weights], self._kept(weights, "momentum", torch.zeros_like)
        directions, orthogonalise = self._workspace(weights)
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        torch._foreach_copy_(directions, gradients)
        torch._foreach_lerp_(directions, momenta, group["momentum"])
        orthogonalise()
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(weights, directions, alpha=-group["lr"])

    def _workspace(self, weights: list[Tensor]) -> tuple[list[Tensor], Callable[[], None]]:
        """Lasting buffers and the call that orthogonalises them: on a GPU, one launch for hundreds of small kernels."""
        key = tuple(map(id, weights))
        if key not in self._workspaces:
            directions = [torch.zeros_like(weight) for weight in weights]
            self._workspaces[key] = directions, lambda: _orthogonalise(directions)
            if self.cuda_graphs and weights[0].is_cuda:
                _orthogonalise(directions)  # cuBLAS cannot start up during a capture
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
                    _orthogonalise(directions)
                self._workspaces[key] = directions, graph.replay
        return self._workspaces[key]

    def _adamw(self, weights: list[Any], group: dict[str, Any]) -> None:
        adamw(
            weights,
            [weight.grad for weight in weights],
            self._kept(weights, "exp_avg", torch.zeros_like),
            self._kept(weights, "exp_avg_sq", torch.zeros_like),
            [],
            self._kept(weights, "step", lambda weight: torch.zeros((), device=weight.device)),
            fused=True,
            amsgrad=False,
            beta1=group["momentum"],
            beta2=0.999,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
