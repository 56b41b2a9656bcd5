"""Signals as SVG paths, and the templates of the self-contained pages."""

from typing import Any

import numpy as np

from advskm_tf.utils.templates import render_html

# Coordinates run from 0 to these, and the page stretches them.
WIDTH, HEIGHT = 1000, 100
MAX_CHANNEL_COUNT = 9
# Okabe and Ito's palette, which readers with colour blindness can tell apart, and then further hues.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800", "#5d3a9b")


def get_color(index: int) -> str:
    """Return the colour of a class or a channel."""
    return _COLORS[index] if index < len(_COLORS) else f"hsl({index * 137 % 360} 55% 45%)"


def compute_value_range(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's plotted range, from [sample, channel], without the rarest extremes."""
    low, high = np.quantile(samples.astype(np.float64), [0.001, 0.999], 0)
    margin = np.where(high > low, (high - low) / 20, 1)
    return low - margin, high + margin


def build_paths(samples: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[str]:
    """Return a path for each channel of [sample, channel]. Many samples are drawn as their envelope."""
    if len(samples) > 2 * WIDTH:
        edges = np.arange(WIDTH) * len(samples) // WIDTH
        extremes = [function.reduceat(samples, edges) for function in (np.minimum, np.maximum)]
        samples = np.stack(extremes, 1).reshape(2 * WIDTH, -1)
    xs = ((np.arange(len(samples)) + 0.5) * WIDTH / len(samples)).tolist()
    ys = HEIGHT * np.clip((high - samples) / (high - low), 0, 1)
    return [
        "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, column, strict=True))
        for column in ys.T.tolist()
    ]


def render_template(name: str, **context: Any) -> str:
    """Render a template of this package, with all text escaped."""
    context |= {"width": WIDTH, "height": HEIGHT, "get_color": get_color}
    return render_html("advskm_tf.inference", f"templates/{name}", **context)
