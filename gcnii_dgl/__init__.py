"""GCNII, the graph convolutional network that gains from depth, for DGL."""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from gcnii_dgl import _dgl_compat

__version__ = "0.1.0"

_dgl_compat.install()
if "ipykernel" in sys.modules:
    # DGL imports this, which warns in a notebook with no widgets. Its text bar serves as well.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        import_module("tqdm.auto")

if TYPE_CHECKING:
    from gcnii_dgl.distributed.part import load_part as load_part
    from gcnii_dgl.distributed.partitioning import partition as partition
    from gcnii_dgl.errors import InputError as InputError
    from gcnii_dgl.errors import PeerLostError as PeerLostError
    from gcnii_dgl.inference.evaluation import evaluate as evaluate
    from gcnii_dgl.inference.explanation import explain as explain
    from gcnii_dgl.inference.links import recommend as recommend
    from gcnii_dgl.inference.links import score_links as score_links
    from gcnii_dgl.inference.prediction import node_numbers as node_numbers
    from gcnii_dgl.inference.prediction import predict as predict
    from gcnii_dgl.inference.prediction import predict_table as predict_table
    from gcnii_dgl.inference.smoothing import accuracy_by_degree as accuracy_by_degree
    from gcnii_dgl.inference.smoothing import energy_by_layer as energy_by_layer
    from gcnii_dgl.loading import describe as describe
    from gcnii_dgl.loading import load_graph as load_graph
    from gcnii_dgl.nn.appnp import APPNP as APPNP
    from gcnii_dgl.nn.appnp import APPNPConv as APPNPConv
    from gcnii_dgl.nn.chebnet import ChebConv as ChebConv
    from gcnii_dgl.nn.chebnet import ChebNet as ChebNet
    from gcnii_dgl.nn.convert import GCN2Conv as GCN2Conv
    from gcnii_dgl.nn.convert import from_gcn2conv as from_gcn2conv
    from gcnii_dgl.nn.dropout import dropout as dropout
    from gcnii_dgl.nn.gcn import GCN as GCN
    from gcnii_dgl.nn.gcn import GCNConv as GCNConv
    from gcnii_dgl.nn.gcnii import GCNII as GCNII
    from gcnii_dgl.nn.gcnii import GCNIIConv as GCNIIConv
    from gcnii_dgl.nn.layered import LayeredModel as LayeredModel
    from gcnii_dgl.nn.links import LinkGCNII as LinkGCNII
    from gcnii_dgl.nn.pooled import PooledGCNII as PooledGCNII
    from gcnii_dgl.nn.resgcnii import ResGCNII as ResGCNII
    from gcnii_dgl.nn.resgcnii import ResGCNIIConv as ResGCNIIConv
    from gcnii_dgl.nn.response import frequency_response as frequency_response
    from gcnii_dgl.nn.spectral import FourierBasis as FourierBasis
    from gcnii_dgl.nn.spectral import SpectralCNN as SpectralCNN
    from gcnii_dgl.nn.spectral import SpectralConv as SpectralConv
    from gcnii_dgl.plots import plot_confusion as plot_confusion
    from gcnii_dgl.plots import plot_depth as plot_depth
    from gcnii_dgl.plots import plot_embeddings as plot_embeddings
    from gcnii_dgl.plots import plot_energy as plot_energy
    from gcnii_dgl.plots import plot_filter as plot_filter
    from gcnii_dgl.plots import plot_history as plot_history
    from gcnii_dgl.plots import plot_precision_recall as plot_precision_recall
    from gcnii_dgl.plots import plot_predictions as plot_predictions
    from gcnii_dgl.plots import plot_roc as plot_roc
    from gcnii_dgl.propagation.energy import dirichlet_energy as dirichlet_energy
    from gcnii_dgl.propagation.prepare import attach_degrees as attach_degrees
    from gcnii_dgl.propagation.prepare import prepare as prepare
    from gcnii_dgl.runs.run import Run as Run
    from gcnii_dgl.runs.run import load_run as load_run
    from gcnii_dgl.runs.saved import load_model as load_model
    from gcnii_dgl.training.fit import fit as fit
    from gcnii_dgl.tuning.tune import tune as tune

# Imported on first use, so that `gcnii --help` does not wait for torch.
_MODULES = {
    "APPNP": "nn.appnp",
    "APPNPConv": "nn.appnp",
    "ChebConv": "nn.chebnet",
    "ChebNet": "nn.chebnet",
    "FourierBasis": "nn.spectral",
    "GCN": "nn.gcn",
    "GCN2Conv": "nn.convert",
    "GCNConv": "nn.gcn",
    "GCNII": "nn.gcnii",
    "GCNIIConv": "nn.gcnii",
    "InputError": "errors",
    "LayeredModel": "nn.layered",
    "LinkGCNII": "nn.links",
    "PeerLostError": "errors",
    "PooledGCNII": "nn.pooled",
    "ResGCNII": "nn.resgcnii",
    "ResGCNIIConv": "nn.resgcnii",
    "Run": "runs.run",
    "SpectralCNN": "nn.spectral",
    "SpectralConv": "nn.spectral",
    "accuracy_by_degree": "inference.smoothing",
    "attach_degrees": "propagation.prepare",
    "describe": "loading",
    "dirichlet_energy": "propagation.energy",
    "dropout": "nn.dropout",
    "energy_by_layer": "inference.smoothing",
    "evaluate": "inference.evaluation",
    "explain": "inference.explanation",
    "fit": "training.fit",
    "frequency_response": "nn.response",
    "from_gcn2conv": "nn.convert",
    "load_graph": "loading",
    "load_model": "runs.saved",
    "load_part": "distributed.part",
    "load_run": "runs.run",
    "node_numbers": "inference.prediction",
    "partition": "distributed.partitioning",
    "plot_confusion": "plots",
    "plot_depth": "plots",
    "plot_embeddings": "plots",
    "plot_energy": "plots",
    "plot_filter": "plots",
    "plot_history": "plots",
    "plot_precision_recall": "plots",
    "plot_predictions": "plots",
    "plot_roc": "plots",
    "predict": "inference.prediction",
    "predict_table": "inference.prediction",
    "prepare": "propagation.prepare",
    "recommend": "inference.links",
    "score_links": "inference.links",
    "tune": "tuning.tune",
}
__all__ = [name for name, module in _MODULES.items() if module != "plots"]  # Those need an extra.


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *(_MODULES if find_spec("matplotlib") else __all__)]
