"""One process's part of a graph that `partition` wrote, and its share of the task."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from torch import Tensor

from gcnii_dgl.batching.batch import LabelledGraph
from gcnii_dgl.batching.features import Features
from gcnii_dgl.data.files import PARTITION_FILE, reading
from gcnii_dgl.data.identity import fingerprint
from gcnii_dgl.data.origin import SPLITS, Origin, origin_of
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import csr_tensor
from gcnii_dgl.nn.scaling import FeatureScaling
from gcnii_dgl.processes import Team
from gcnii_dgl.propagation.partitioned import Edges, GraphPart
from gcnii_dgl.training import saved
from gcnii_dgl.training.task import Task
from gcnii_dgl.training.traits import Traits

FORMAT_VERSION = 1
CSR_PARTS = ("starts", "columns", "values")


class Part(GraphPart):
    """What `load_part` returns. `ndata["node"]` holds the nodes' numbers in the whole graph."""

    gcnii_origin: Origin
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
    with reading(path, KeyError, safetensors.SafetensorError):
        tensors = safetensors.torch.load_file(path)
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
        ids = part.ndata["node"].numpy()
        if "ids" in tensors:
            ids = np.array(json.loads(tensors["ids"].numpy().tobytes()), object)
    part.ndata["feat"], part.facts, part.tensors, part.identity = feat, facts, tensors, facts["id"]
    known: dict[str, Any] = {
        "ids": ids,
        "feat": feat,
        "label": part.ndata["label"],
        "where": str(folder),
    }
    part.gcnii_origin = Origin(**facts["origin"], **known)
    return part


def _check_ends(part: Part, path: Path) -> None:
    """The kernels check no bounds."""
    for edges in filter(None, (part.incoming, part.outgoing)):
        for ends, count in (edges.own, part.num_nodes()), (edges.other, part.bounds[-1]):
            if len(ends) and not 0 <= ends.min() <= ends.max() < count:
                raise InputError(f"{path} is damaged. Copy it again.")


class PartTask(Task):
    """One process's share of a task. What depends on the whole graph was stored with the parts."""

    @classmethod
    def of(cls, part: Part) -> "PartTask":
        Team.current().check_same(lambda: part.identity, "sets of parts")
        if "untrainable" in part.facts:
            raise InputError(part.facts["untrainable"])
        nodes = {split: part.ndata[f"{split}_mask"].nonzero().flatten() for split in SPLITS}
        totals = Team.current().sum(*map(len, nodes.values()))
        nodes = {split: nodes[split] for split, total in zip(SPLITS, totals, strict=True) if total}
        features = Features(part.ndata["feat"], compress=False)
        data = LabelledGraph(part, features, part.edata.get("weight"), part.ndata["label"], nodes)
        return cls([data], origin_of(part), part.facts["training"]["classes"])

    @property
    def _part(self) -> Part:
        return self.graphs[0].graph

    @property
    def scaling(self) -> FeatureScaling:
        scaling = FeatureScaling(self.num_features)
        scaling.load_state_dict(
            {k: self._part.tensors[f"scaling.{k}"] for k in scaling.state_dict()}
        )
        return scaling

    def traits(self, probe: bool) -> Traits:
        return Traits(**self._part.facts["training"]["traits"])

    def fingerprint(self, about: str) -> str:
        return fingerprint([], self._part.facts["data_sha256"] + about)

    def seen(self) -> np.ndarray:
        return np.sort(np.hstack(Team.current().gather(self._part.tensors["seen"].numpy())))
