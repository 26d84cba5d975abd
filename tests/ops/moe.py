"""The expert layer in float64, and inputs for it."""

from typing import NamedTuple

import numpy as np

from tests.ops.harness import F32, I32


class Layer(NamedTuple):
    hidden_states: np.ndarray
    w13: np.ndarray
    w2: np.ndarray
    topk_weights: np.ndarray
    topk_ids: np.ndarray

    def placed(self, rig, offset=0, **placement):
        states = rig.input(self.hidden_states, offset=offset, **placement)
        return Layer(states, *(rig.input(array, offset=offset) for array in self[1:]))

    @property
    def dims(self):
        experts, hidden, inner = self.w2.shape
        return [len(self.topk_ids), hidden, experts, inner, self.topk_ids.shape[1]]


def reference(layer):
    experts, _, inner = layer.w2.shape
    output = np.zeros(layer.hidden_states.shape)
    for (token, j), expert in np.ndenumerate(layer.topk_ids):
        if 0 <= expert < experts:
            both = layer.w13[expert].astype(np.float64) @ layer.hidden_states[token].astype(np.float64)
            gate, up = both[:inner], both[inner:]
            with np.errstate(over="ignore"):
                activation = gate * up / (1 + np.exp(-gate))
            output[token] += layer.topk_weights[token, j] * (layer.w2[expert].astype(np.float64) @ activation)
    return output


def random_layer(rig, dtype, tokens, experts, top_k=2, hidden=40, inner=24):
    """Ids may repeat within a token, and weights have either sign and no particular sum."""
    return Layer(
        rig.normal((tokens, hidden), dtype),
        rig.normal((experts, 2 * inner, hidden), dtype, hidden**-0.5),
        rig.normal((experts, hidden, inner), dtype, inner**-0.5),
        rig.normal((tokens, top_k), F32),
        rig.random.integers(0, experts, (tokens, top_k), I32),
    )
