"""The built-in graph: scikit-learn's handwritten digits, joined to their nearest neighbours."""

import dgl
import numpy as np
from sklearn.datasets import load_digits

from gcnii_dgl.data.assemble import Origin, assemble, undirected

_NEIGHBOURS = 10
_LABELS_PER_CLASS = 5
_VALIDATION_NODES = 500


def load() -> dgl.DGLGraph:
    pixels, label = load_digits(return_X_y=True)
    count = len(label)
    # Pixels are small integers, so distances are exact and ties break alike on every machine.
    squares = (pixels**2).sum(1)
    distances = squares[:, None] + squares - 2 * pixels @ pixels.T
    np.fill_diagonal(distances, np.inf)
    ranks = distances * count + np.arange(count)
    nearest = ranks.argpartition(_NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    edges = undirected(np.arange(count).repeat(_NEIGHBOURS), nearest.ravel(), count)

    order = np.random.RandomState(0).permutation(count)  # The stream that NumPy never changes.
    train = np.concatenate([order[label[order] == k][:_LABELS_PER_CLASS] for k in range(10)])
    val, test = np.split(order[~np.isin(order, train)], [_VALIDATION_NODES])
    splits = {"train": train, "val": val, "test": test}
    return assemble(edges, pixels / pixels.max(), label, splits, Origin("digits"))
