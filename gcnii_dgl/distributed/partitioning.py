"""Cut a graph into parts: partition.json, and a safetensors file for each process to open."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.config.traits import traits_of, with_distance, with_probe
from gcnii_dgl.data.files import PARTITION_FILE, claimed, replacing
from gcnii_dgl.data.meaning.fingerprint import fingerprint
from gcnii_dgl.data.meaning.new_schema import schema_for
from gcnii_dgl.data.meaning.node_types import TYPE_FIELD
from gcnii_dgl.data.meaning.origin import has_drawn_split, ids_of, origin_of
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.splits import SPLITS, masks_in
from gcnii_dgl.data.meaning.whole_graphs import GRAPH_FIELD
from gcnii_dgl.distributed.metis import metis_parts
from gcnii_dgl.distributed.part import CSR_PARTS, FORMAT_VERSION, part_file
from gcnii_dgl.errors import InputError, check_range
from gcnii_dgl.propagation.edges import checked_edges, is_symmetric
from gcnii_dgl.runs.tensor_files import write_tensors
from gcnii_dgl.tasks.table import reader_for
from gcnii_dgl.tasks.training_data import inputs_of, labelled_graph, training_data


def partition(
    graph: dgl.DGLGraph, parts: int, out: str | os.PathLike, overwrite: bool = False
) -> dict[str, Any]:
    """Write METIS parts for `torchrun` to train or predict on, and return their sizes."""
    check_range("parts", parts, 1, whole=True)
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Expected a DGLGraph, not {type(graph).__name__}. See load_graph.")
    is_special = not graph.is_homogeneous or {TYPE_FIELD, GRAPH_FIELD} & set(graph.ndata)
    if is_special or reader_for(None, graph, Schema()).name == "links":
        raise InputError(
            "Parts are for the labels of one type of node. Train this graph in batches."
        )
    if parts > graph.num_nodes():
        raise InputError(f"A graph of {graph.num_nodes()} nodes cannot have {parts} parts.")
    with claimed(out) as folder:
        if (folder / PARTITION_FILE).exists() and not overwrite:
            raise InputError(
                f"{folder} already holds parts. Choose another folder, or use --overwrite."
            )
        return _write_parts(graph.cpu(), parts, folder)


def _write_parts(graph: dgl.DGLGraph, parts: int, folder: Path) -> dict[str, Any]:
    labels = reader_for(None, graph, Schema()).in_graph(graph, Schema())
    origin, schema, ids = origin_of(graph), schema_for([graph], labels, seed=0), ids_of(graph)
    known = {
        name: getattr(schema, name)
        for name in ("kind", "classes", "numbering", "encoding", "edges", "reading")
    }
    known |= {"name": origin.name, "fully_supervised": origin.fully_supervised}
    masks = masks_in(graph)
    is_drawn = not masks or (has_drawn_split(graph, masks) and not origin.labels_per_class)
    facts: dict[str, Any] = {"origin": known | {"own_split": not is_drawn}}
    weights = graph.edata.get("weight")
    data = labelled_graph(graph, labels, weights, schema, None, seed=0, compress=True)
    try:
        whole = training_data(graph)
        traits = with_distance(with_probe(traits_of(whole), whole), whole)
        facts["training"] = {"traits": asdict(traits)}
        shared = {f"scaling.{name}": value for name, value in whole.scaling.state_dict().items()}
    except InputError as error:  # Parts with too few labels can still be predicted on.
        facts["untrainable"], shared = str(error), {}

    members = _filled(metis_parts(graph, parts), parts)
    order = torch.cat(members)
    bounds = np.cumsum([0, *map(len, members)]).tolist()
    learned = [data.label[data.nodes[split]] for split in SPLITS[:2] if split in data.nodes]
    facts["data_sha256"] = fingerprint([*inputs_of(data), *learned])
    facts["id"] = fingerprint([order, data.label], json.dumps([facts, bounds]))[:12]
    borders = []
    for rank, edges in enumerate(_edges_by_part(data, order, bounds)):
        outside = edges["in.other"].unique()
        borders.append(int(((outside < bounds[rank]) | (outside >= bounds[rank + 1])).sum()))
        tensors = shared | edges | _node_tensors(data, members[rank], ids)
        write_tensors(part_file(folder, facts["id"], rank), tensors, {})
    facts |= {"bounds": bounds, "border_nodes": borders, "features": data.features.width}
    with replacing(folder / PARTITION_FILE) as path:  # Last, so that the set is always whole.
        path.write_text(json.dumps({"format_version": FORMAT_VERSION} | facts, indent=1))
    for old in folder.glob(f"part-*-{'[0-9a-f]' * 12}.safetensors"):
        if facts["id"] not in old.name:
            old.unlink()
    return {"nodes": list(map(len, members)), "border_nodes": borders}


def _filled(members: list[Tensor], count: int) -> list[Tensor]:
    """METIS may leave parts empty. The largest are halved in their place."""
    while len(members) < count:
        members = sorted(members, key=len)
        members[-1:] = members[-1].tensor_split(2)
    return members


def _edges_by_part(data: LabelledGraph, order: Tensor, bounds: list[int]) -> Iterator[dict]:
    sources, targets = checked_edges(data.graph)
    is_directed = not is_symmetric(data.graph, data.edge_weight)
    number = order.argsort().to(sources.dtype)
    sources, targets = number[sources], number[targets]
    sides = {"in": (targets, sources)} | ({"out": (sources, targets)} if is_directed else {})
    for first, stop in pairwise(bounds):
        tensors: dict[str, Tensor] = {}
        for side, (own, other) in sides.items():
            kept = (own >= first) & (own < stop)
            tensors |= {f"{side}.own": own[kept] - first, f"{side}.other": other[kept]}
            if data.edge_weight is not None:
                tensors[f"{side}.weights"] = data.edge_weight.flatten()[kept]
        yield tensors


def _node_tensors(data: LabelledGraph, nodes: Tensor, ids: np.ndarray) -> dict[str, Tensor]:
    tensors = {"node": nodes, "label": data.label[nodes]}
    for split in SPLITS:
        tensors[f"{split}_mask"] = torch.isin(nodes, data.nodes.get(split, nodes[:0]))
    if (own := ids[nodes.numpy()]).dtype.kind == "i":
        tensors["numbers"] = torch.from_numpy(own)
    else:
        text = json.dumps(own.tolist()).encode()
        tensors["ids"] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    if (feat := data.features.rows(nodes)).layout is torch.strided:
        return tensors | {"feat": feat}
    parts = feat.crow_indices(), feat.col_indices(), feat.values()
    return tensors | {f"feat.{name}": part for name, part in zip(CSR_PARTS, parts, strict=True)}
