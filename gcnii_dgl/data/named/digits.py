"""The built-in graph: scikit-learn's handwritten digits, joined to their nearest neighbours."""

import numpy as np
from sklearn.datasets import load_digits

from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.data.meaning.splits import SPLITS

_NEIGHBOURS = 10
_LABELS_PER_CLASS = 5
_VALIDATION_NODES = 500


def load(request: Request) -> Arrays:
    pixels, label = load_digits(return_X_y=True)
    count = len(label)
    # Pixels are small integers, so distances are exact and ties break alike on every machine.
    squares = (pixels**2).sum(1)
    distances = squares[:, None] + squares - 2 * pixels @ pixels.T
    np.fill_diagonal(distances, np.inf)
    ranks = distances * count + np.arange(count)
    nearest = ranks.argpartition(_NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    edges = np.arange(count).repeat(_NEIGHBOURS), nearest.ravel()

    order = np.random.RandomState(0).permutation(count)  # The stream that NumPy never changes.
    train = np.concatenate([order[label[order] == k][:_LABELS_PER_CLASS] for k in range(10)])
    val, test = np.split(order[~np.isin(order, train)], [_VALIDATION_NODES])
    masks = {
        s: np.isin(np.arange(count), n) for s, n in zip(SPLITS, (train, val, test), strict=True)
    }
    feat, labels = pixels / pixels.max(), request.task.from_array(label, request, "digits")
    return Arrays("digits", count, *edges, None, feat, labels, masks, Origin("digits"))
