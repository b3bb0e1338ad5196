"""`load_graph`: choose the reader."""

import dgl

from gcnii_dgl.data import planetoid
from gcnii_dgl.errors import InputError


def load_graph(data: str = "digits") -> dgl.DGLGraph:
    """A named data set, with ndata feat, label, train_mask, val_mask and test_mask."""
    name = str(data).lower()
    if name in planetoid.NAMES:
        return planetoid.load(name)
    if name == "digits":
        from gcnii_dgl.data import digits

        return digits.load()
    raise InputError(f"Unknown data set {data!r}. Choose digits, {', '.join(planetoid.NAMES)}.")
