"""The network that turns a row's measures into the log odds that it is an anomaly."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np

from askew._core.arrays import FloatArray


@dataclass(eq=False)
class Combiner:
    """A perceptron with one hidden ReLU layer. A model file stores its own copy of the weights."""

    hidden_weights: FloatArray  # (n_measures, n_hidden)
    hidden_bias: FloatArray  # (n_hidden,)
    output_weights: FloatArray  # (n_hidden,)

    def compute_log_odds(self, measures: FloatArray) -> FloatArray:
        """Return each row's log odds, up to a constant. `measures` is (n_rows, n_measures)."""
        # max(h + bias, 0) = max(h, -bias) + bias, which saves a pass over the hidden layer.
        hidden = measures @ self.hidden_weights
        np.maximum(hidden, -self.hidden_bias, out=hidden)
        return np.asarray(hidden @ self.output_weights + self.hidden_bias @ self.output_weights)


@cache
def load_combiner(is_clean: bool) -> Combiner:
    """Return the combiner for clean or unlabeled training rows, from `benchmarks/train_combiner.py`."""
    content = files(__package__).joinpath("combiners.json").read_bytes()
    weights = msgspec.json.decode(content)["clean" if is_clean else "unlabelled"]
    return Combiner(**{name: np.array(values) for name, values in weights.items()})
