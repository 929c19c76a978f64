"""A model with its optimiser and its moving average."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from baselines.encoder import Spans
from diora_model.model import Diora
from diora_model.training.guide import split_loss
from diora_model.training.processes import Processes
from diora_model.training.recipes import Recipe

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class _Loss(nn.Module):
    """DistributedDataParallel follows only what a module's `forward` does."""

    def __init__(self, model: Diora, tree_weight: float) -> None:
        super().__init__()
        self.model, self.tree_weight = model, tree_weight

    def forward(self, words: Tensor, negatives: Tensor, prior: Tensor | None, trees: Spans | None) -> Tensor:
        if trees is None:
            return self.model.loss(words, negatives, prior)
        chart = self.model(words, prior=prior)
        return self.model.chart_loss(chart, words, negatives) + self.tree_weight * split_loss(
            self.model, chart, trees
        )


class Learner:
    """Takes gradient steps.

    Attributes:
        average: the moving average of the weights, which is what checkpoints hold.
    """

    def __init__(self, model: Diora, recipe: Recipe, processes: Processes, tree_weight: float = 0) -> None:
        self._recipe = recipe
        self._weights = dict(model.to(processes.device).named_parameters())
        self.average = deepcopy(model).requires_grad_(False)
        self._loss = processes.wrap(_Loss(model, tree_weight))
        self._optimiser = torch.optim.Adam(self._weights.values(), recipe.learning_rate, fused=True)

    def step(
        self, words: Tensor, negatives: Tensor, prior: Tensor | None = None, trees: Spans | None = None
    ) -> Tensor:
        """Learn from the arguments of `Diora.loss` and from any `trees`, and give the loss.

        Raises:
            FloatingPointError: the gradient is not finite. The weights are as they were.
        """
        self._optimiser.zero_grad()
        loss = self._loss(words, negatives, prior, trees)
        loss.backward()
        # The gradient is the same in every process, unlike the loss, so that all stop together.
        if not nn.utils.clip_grad_norm_(self._weights.values(), self._recipe.clip).isfinite():
            raise FloatingPointError
        self._optimiser.step()
        for mean, weight in zip(self.average.parameters(), self._weights.values(), strict=True):
            mean.lerp_(weight.detach(), 1 - self._recipe.averaging)
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs besides the average."""
        state: dict[str, Tensor] = {f"weights.{name}": weight for name, weight in self._weights.items()}
        for name, weight in self._weights.items():
            state |= {f"{kind}.{name}": self._optimiser.state[weight][kind] for kind in _ADAM_STATE}
        return state

    def restore(self, average: Diora, state: Mapping[str, Tensor]) -> None:
        """Carry on from where `state` was taken."""
        self.average.load_state_dict(average.state_dict())
        for name, weight in self._weights.items():
            weight.detach().copy_(state[f"weights.{name}"])
        moments = [{kind: state[f"{kind}.{name}"] for kind in _ADAM_STATE} for name in self._weights]
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": dict(enumerate(moments))})
