"""GCNII, the graph convolutional network that gains from depth, for DGL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gcnii_dgl import _dgl_compat

__version__ = "0.1.0"

_dgl_compat.install()

if TYPE_CHECKING:
    from gcnii_dgl.data.describe import describe as describe
    from gcnii_dgl.data.load import load_graph as load_graph
    from gcnii_dgl.errors import InputError as InputError
    from gcnii_dgl.nn.base import LayeredModel as LayeredModel
    from gcnii_dgl.nn.convert import from_gcn2conv as from_gcn2conv
    from gcnii_dgl.nn.gcnii import GCNII as GCNII
    from gcnii_dgl.nn.gcnii import GCNIIConv as GCNIIConv
    from gcnii_dgl.propagation.prepare import prepare as prepare
    from gcnii_dgl.training.evaluation import evaluate as evaluate
    from gcnii_dgl.training.fit import fit as fit
    from gcnii_dgl.training.prediction import predict as predict
    from gcnii_dgl.training.prediction import predict_table as predict_table
    from gcnii_dgl.training.run import Run as Run
    from gcnii_dgl.training.saved import load_model as load_model

# Imported on first use, so that `gcnii --help` does not wait for torch.
_MODULES = {
    "GCNII": "nn.gcnii",
    "GCNIIConv": "nn.gcnii",
    "InputError": "errors",
    "LayeredModel": "nn.base",
    "Run": "training.run",
    "describe": "data.describe",
    "evaluate": "training.evaluation",
    "fit": "training.fit",
    "from_gcn2conv": "nn.convert",
    "load_graph": "data.load",
    "load_model": "training.saved",
    "predict": "training.prediction",
    "predict_table": "training.prediction",
    "prepare": "propagation.prepare",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
