"""ELMo's LSTM, whose cell and projection are clipped. `torch.nn.LSTM` cannot clip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from baselines.elmo.layout import Options
from baselines.runtime.matmul import linear


class Lstm:
    """One layer in one direction, from the arrays of `group`."""

    def __init__(self, weights: Mapping[str, Tensor], group: str, options: Options) -> None:
        self._options = options
        # Products are quicker from (outputs, inputs) in memory than from a transposed view.
        self._from_input, self._from_state = (w.T.contiguous() for w in weights[f"{group}/W_0"].chunk(2))
        self._projection = weights[f"{group}/W_P_0"].T.contiguous()
        # TensorFlow adds 1 to the forget gate as it runs, so the stored bias lacks it.
        self._bias = weights[f"{group}/B"].clone()
        self._bias.chunk(4)[2].add_(1)

    def __call__(self, inputs: Tensor, steps: Sequence[int], rows: Tensor | None = None) -> Tensor:
        """Run over packed sentences, each from zero state.

        Args:
            inputs: (tokens, token width): every sentence's first token, then every second, and so on,
                longest sentence first.
            steps: how many sentences reach each position.
            rows: (tokens,). If given, `inputs` has one row per word type, and these pick each token's.

        Returns:
            (tokens, token width), in the same order.
        """
        cell_clip, projection_clip = self._options.cell_clip, self._options.projection_clip
        driven = linear(inputs, self._from_input, self._bias)
        cell = inputs.new_zeros(steps[0], self._options.cell_width)
        outputs: list[Tensor] = []
        start = 0
        for count in steps:
            step = slice(start, start + count)
            gates = driven[step] if rows is None else driven.index_select(0, rows[step])
            if outputs:
                gates += linear(outputs[-1][:count], self._from_state)
            admit, candidate, forget, emit = gates.chunk(4, dim=1)
            cell = cell[:count].mul_(forget.sigmoid_()).addcmul_(admit.sigmoid_(), candidate.tanh_())
            if cell_clip:
                cell.clamp_(-cell_clip, cell_clip)
            state = linear(cell.tanh().mul_(emit.sigmoid_()), self._projection)
            outputs.append(state.clamp_(-projection_clip, projection_clip) if projection_clip else state)
            start += count
        return torch.cat(outputs)
