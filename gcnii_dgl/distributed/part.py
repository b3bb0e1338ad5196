"""One process's part of a graph that `partition` wrote, and its share of the task."""

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.data.files import PARTITION_FILE, reading
from gcnii_dgl.data.meaning.encoding_check import encoded_width
from gcnii_dgl.data.meaning.features import as_tensor
from gcnii_dgl.data.meaning.fingerprint import fingerprint
from gcnii_dgl.data.meaning.inputs import weights_for
from gcnii_dgl.data.meaning.origin import Origin, stamp
from gcnii_dgl.data.meaning.schema import Schema
from gcnii_dgl.data.meaning.seen import Seen
from gcnii_dgl.data.meaning.splits import SPLITS
from gcnii_dgl.data.meaning.stamps import key_of_json
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix, csr_tensor
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.partitioned import Edges, GraphPart
from gcnii_dgl.runs import saved
from gcnii_dgl.runs.tensor_files import read_tensors
from gcnii_dgl.tasks.base import TaskOptions
from gcnii_dgl.tasks.one_label import OneLabel
from gcnii_dgl.tasks.table import TASKS
from gcnii_dgl.tasks.training_data import TrainingData, fitted_task, labelled_graph

FORMAT_VERSION = 2
CSR_PARTS = ("starts", "columns", "values")


class Part(GraphPart):
    """What `load_part` returns. `ndata["node"]` holds the nodes' numbers in the whole graph."""

    gcnii_origin: Origin
    schema: Schema  # What a new model learns of the whole graph.
    facts: dict[str, Any]  # partition.json
    tensors: dict[str, Tensor]


def part_file(folder: Path, identity: str, rank: int) -> Path:
    return folder / f"part-{rank}-{bytes.fromhex(identity).hex()}.safetensors"


def load_part(folder: str | os.PathLike) -> Part:
    """This process's part, which `fit`, `predict` and `predict_table` take in place of a graph."""
    folder, team = Path(folder), Team.current()
    with reading(folder / PARTITION_FILE, KeyError, TypeError):
        facts = json.loads((folder / PARTITION_FILE).read_bytes())
        saved.check_format(facts["format_version"], folder / PARTITION_FILE, FORMAT_VERSION)
        if (count := len(facts["bounds"]) - 1) != team.size:
            raise InputError(
                f"{folder} has {count} parts, but the number of processes is {team.size}. Start "
                f"one for each part: torchrun --nproc-per-node {count} -m gcnii_dgl ..."
            )
        path = part_file(folder, facts["id"], team.rank)
    tensors = read_tensors(path, "Copy it again.")[0]
    with reading(path, KeyError, TypeError):
        schema = _schema(facts, tensors["label"])
        incoming, outgoing = (
            Edges(tensors[f"{side}.own"], tensors[f"{side}.other"], tensors.get(f"{side}.weights"))
            if side == "in" or "out.own" in tensors
            else None
            for side in ("in", "out")
        )
        assert incoming is not None
        part = Part(facts["bounds"], team.rank, incoming, outgoing)
        _check_ends(part, path)
        part.ndata = {
            key: tensors[key] for key in ("node", "label", *(f"{s}_mask" for s in SPLITS))
        }
        if (feat := tensors.get("feat")) is None:
            starts, columns, values = (tensors[f"feat.{name}"].numpy() for name in CSR_PARTS)
            feat = csr_tensor(starts, columns, values, (part.num_nodes(), facts["features"]))
        ids = tensors.get("numbers", part.ndata["node"]).numpy()
        if "ids" in tensors:
            ids = np.array(json.loads(tensors["ids"].numpy().tobytes()), object)
        part.ndata["feat"], part.facts, part.tensors = feat, facts, tensors
        part.identity, part.schema = facts["id"], replace(schema, weighted="weight" in part.edata)
        known = facts["origin"]
        origin = Origin(
            known["name"],
            classes=schema.classes,
            encoding=schema.encoding,
            reading=schema.reading,
            where=str(folder),
            fully_supervised=known["fully_supervised"],
        )
        labels = TASKS[schema.kind].labels(part.ndata["label"].numpy(), schema.classes)
        part.ndata["label"] = labels.tensor()
        stamp(
            part, origin, ids, replace(labels, numbering=schema.numbering), not known["own_split"]
        )
    return part


def _schema(facts: dict[str, Any], label: Tensor) -> Schema:
    known = facts["origin"]
    classes, encoding = known["classes"], known["encoding"]
    if encoding is not None and encoded_width(encoding) != facts["features"]:
        raise ValueError("its encoding does not fit its features. Copy it again.")
    numbering = known.get("numbering", key_of_json(classes) if classes else 0)
    # Format 1 holds only classes, and does not say whether a node has one or several.
    target = {"kind": known.get("kind") or OneLabel.labels(label.numpy()).kind}
    edges = known.get("edges")
    return Schema(classes, 0, numbering, target, None, encoding, edges, known["reading"])


def _check_ends(part: Part, path: Path) -> None:
    """The kernels check no bounds."""
    for edges in filter(None, (part.incoming, part.outgoing)):
        for ends, count in (edges.own, part.num_nodes()), (edges.other, part.bounds[-1]):
            if len(ends) and not 0 <= ends.min() <= ends.max() < count:
                raise InputError(f"{path} is damaged. Copy it again.")


class PartData(TrainingData):
    """One process's share of the data. What depends on the whole graph is stored with the parts."""

    @classmethod
    def of(cls, part: Part, trained: Schema, asked: TaskOptions) -> "PartData":
        """This part's data. For a `trained` model, labels and split follow that training."""
        team, schema = Team.current(), trained if trained.is_trained else part.schema
        team.check_same(lambda: part.identity, "sets of parts")
        if "untrainable" in part.facts:
            raise InputError(part.facts["untrainable"])
        if asked.task not in (None, name := TASKS[part.schema.kind].name):
            raise InputError(
                f"The parts were written for {name}. Give --task to `gcnii partition`."
            )
        found: list[LabelledGraph] = []
        team.each(lambda: found.append(_share(part, schema, trained)))
        nodes = {split: found[0].nodes.get(split, torch.arange(0)) for split in SPLITS}
        totals = dict(zip(SPLITS, team.sum(*map(len, nodes.values())), strict=True))
        if not totals["val"]:
            raise InputError(
                "The parts have no validation nodes that the model was not trained on."
            )
        data = replace(found[0], nodes={split: nodes[split] for split in SPLITS if totals[split]})
        task = fitted_task(partial(_gathered, data), schema, asked, part.gcnii_origin.where)
        return cls([data], part.gcnii_origin, schema, task, trained.is_trained)

    @property
    def _part(self) -> Part:
        return self.graphs[0].graph

    @property
    def stored_traits(self) -> dict[str, Any]:
        return self._part.facts["training"]["traits"]

    @property
    def scaling(self) -> FeatureScaling:
        scaling = FeatureScaling(self.num_features)
        scaling.load_state_dict(
            {k: self._part.tensors[f"scaling.{k}"] for k in scaling.state_dict()}
        )
        return scaling

    def _samples(self) -> list[Tensor]:
        team = Team.current()
        own = self.graphs[0].features.sample(1 / team.size)
        matrices = team.each(lambda: as_matrix(own, keeps_float64=True))
        return [as_tensor(each) for each in matrices]

    def all_labels(self, split: str) -> Tensor:
        return _gathered(self.graphs[0], split)

    def fingerprint(self, about: str) -> str:
        return fingerprint([], self._part.facts["data_sha256"] + about)

    def _shares_seen(self) -> list[Seen]:
        (own,) = super()._shares_seen()
        return Team.current().each(lambda: own)


def _gathered(data: LabelledGraph, split: str) -> Tensor:
    own = data.label[data.nodes[split]].numpy()
    return torch.from_numpy(np.concatenate(Team.current().each(lambda: own)))


def _share(part: Part, schema: Schema, trained: Schema) -> LabelledGraph:
    labels = TASKS[schema.kind].in_graph(part, trained)
    weights = weights_for(schema, part) if trained.is_trained else part.edata.get("weight")
    data = labelled_graph(part, labels, weights, schema, None, seed=0, compress=False)
    classes = labels.classes() if trained.num_classes else None
    for nodes in (data.nodes[split] for split in SPLITS[:2] if split in data.nodes):
        if classes is not None and (highest := classes[nodes].max()) >= trained.num_classes:
            name = labels.names[highest] if labels.names else str(highest)
            raise InputError(
                f"The parts have the class {name!r}, which the model lacks. Train a new one."
            )
    return data
