"""Graphs in files that are not tables: .npz, DGL's .bin, and DGL's CSVDataset folders."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import scipy.sparse as sp

from gcnii_dgl.data.assemble import Parts
from gcnii_dgl.data.classes import numeric_labels
from gcnii_dgl.data.files import check_archive_fits, reading
from gcnii_dgl.data.objects import from_scipy
from gcnii_dgl.data.options import DataOptions
from gcnii_dgl.data.splits import SPLITS
from gcnii_dgl.errors import InputError


def read_npz(path: Path) -> Parts:
    """The layout of Platonov et al. (2023) or of Shchur et al. (2018). Nothing is unpickled."""
    with reading(path, KeyError, TypeError), np.load(path, allow_pickle=False) as arrays:
        check_archive_fits(path)
        if "edges" in arrays and "node_features" in arrays:
            edges, feat = arrays["edges"], arrays["node_features"]
            if edges.ndim != 2 or edges.shape[1] != 2:
                raise InputError(f"{path}: edges has shape {edges.shape}, but needs (edges, 2).")
            parts = Parts(str(path), len(feat), edges[:, 0], edges[:, 1], feat=feat)
        elif "adj_data" in arrays:
            parts = from_scipy(_csr(arrays, "adj"), str(path))
            parts.feat = (
                _csr(arrays, "attr") if "attr_data" in arrays else arrays.get("attr_matrix")
            )
        else:
            raise InputError(
                f"{path} holds {list(arrays)}. A graph needs edges and node_features, or adj_data, "
                "adj_indices, adj_indptr and adj_shape."
            )
        if key := next((key for key in ("node_labels", "labels") if key in arrays), None):
            parts.label = numeric_labels(arrays[key], str(path))
        parts.masks = {
            name: arrays[f"{name}_masks"].T for name in SPLITS if f"{name}_masks" in arrays
        }
        return parts


def _csr(arrays: Any, prefix: str) -> sp.csr_matrix:
    parts = tuple(arrays[f"{prefix}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sp.csr_matrix(parts, shape=tuple(arrays[f"{prefix}_shape"]))
    matrix.check_format()
    return matrix


def read_bin(path: Path) -> list[dgl.DGLGraph]:
    with reading(path, dgl.DGLError):
        return dgl.load_graphs(str(path))[0]


def csv_dataset_options(folder: Path, options: DataOptions) -> DataOptions:
    """The tables that meta.yaml names. DGL's own reader would write a cache, and trust it later."""
    import yaml

    path = folder / "meta.yaml"
    if not path.is_file():
        raise InputError(f"{folder} has no meta.yaml. Name its tables with --edges and --nodes.")
    with reading(path, yaml.YAMLError, KeyError, TypeError):
        meta = yaml.safe_load(path.read_bytes())
        if len(meta["node_data"]) != 1 or len(meta["edge_data"]) != 1 or meta.get("graph_data"):
            raise InputError(f"{path} must describe one graph, with one node and one edge type.")
        (nodes,), (edges,) = meta["node_data"], meta["edge_data"]
        return replace(
            options,
            nodes=folder / nodes["file_name"],
            edges=folder / edges["file_name"],
            id=options.id or nodes.get("node_id_field", "node_id"),
            source=options.source or edges.get("src_id_field", "src_id"),
            target=options.target or edges.get("dst_id_field", "dst_id"),
        )
