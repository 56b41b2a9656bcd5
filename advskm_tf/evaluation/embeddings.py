"""Two-dimensional embeddings of a model's features, and their images for TensorBoard."""

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from advskm_tf.classifier import Classifier
from advskm_tf.data.types import UNLABELED, DomainWindows


def compute_tsne(features: np.ndarray) -> np.ndarray:
    """Return a seeded t-SNE embedding [window, 2] of at least four rows of `features`."""
    # OpenMP's threads busy-wait, which on a loaded machine turns seconds into minutes.
    with threadpool_limits(1):
        return TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0).fit_transform(features)


def render_embeddings(model: Classifier, domains: DomainWindows, max_count: int) -> dict[str, np.ndarray]:
    """Return RGB images of the first `max_count` windows of each domain, by the tags "tsne" and "pca"."""
    windows, is_target = domains.map_domains(lambda windows: windows[:max_count]).concatenate_domains()
    if len(windows) < 4:
        return {}
    features = model.compute_features(windows.x)
    return {
        "tsne": _render_points("t-SNE", compute_tsne(features), windows.y, is_target),
        "pca": _render_points("PCA", PCA(2, random_state=0).fit_transform(features), windows.y, is_target),
    }


def _render_points(title: str, points: np.ndarray, labels: np.ndarray, is_target: np.ndarray) -> np.ndarray:
    figure = Figure((5, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(title=f"{title} of the features, coloured by class", xticks=[], yticks=[])
    colors = np.where(labels[:, None] == UNLABELED, (0, 0, 0, 1), colormaps["tab10"](labels % 10))
    for side, mask, marker in (("source", ~is_target, "o"), ("target", is_target, "x")):
        if mask.any():
            axes.scatter(points[mask, 0], points[mask, 1], c=colors[mask], marker=marker, label=side)
    axes.legend()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
