"""The fully supervised benchmark of Pei et al. (2020): four web graphs, and ten splits of each."""

from dataclasses import replace

import numpy as np

from gcnii_dgl.data.formats.archives import read_npz
from gcnii_dgl.data.formats.found import Arrays, Request
from gcnii_dgl.data.formats.streams import File
from gcnii_dgl.data.meaning.origin import Origin
from gcnii_dgl.data.meaning.splits import SPLITS
from gcnii_dgl.data.named.download import fetch
from gcnii_dgl.data.named.planetoid import row_normalised

NAMES = ("chameleon", "cornell", "texas", "wisconsin")
URL = "https://raw.githubusercontent.com/chennnM/GCNII/ca91f5686c4cd09cc1c6f98431a5d5b7e36acc92/"
CHAMELEON_URL = (
    "https://raw.githubusercontent.com/yandex-research/heterophilous-graphs/"
    "a431395582e929d88271309716bea4fe24ce6318/data/"
)
_CAUTIONS = {"cornell": {"caution": "as published, its features and labels are a copy of Texas's"}}


def load(name: str, request: Request) -> Arrays:
    """The directed graph as GCNII's authors use it: a page gathers from those that it links to."""
    if name == "chameleon":
        (path,) = fetch("heterophilous", ["chameleon_directed.npz"], CHAMELEON_URL)
        found = read_npz(File(name, ".npz", str(path)), request)
    else:
        found = with_splits(_web_pages(name, request), name)
    return replace(
        found,
        where=name,
        sources=found.targets,
        targets=found.sources,
        feat=row_normalised(found.feat),
        directed=True,
        origin=Origin(name, fully_supervised=True, notes=_CAUTIONS.get(name, {})),
    )


def _web_pages(name: str, request: Request) -> Arrays:
    files = "out1_graph_edges.txt", "out1_node_feature_label.txt"
    edges_path, nodes_path = fetch(f"geom_gcn/{name}", files, f"{URL}new_data/{name}/")
    edges = np.loadtxt(edges_path, np.int64, skiprows=1)
    rows = np.loadtxt(nodes_path.read_text().replace(",", "\t").splitlines(), np.int64, skiprows=1)
    rows = rows[rows[:, 0].argsort()]
    labels = request.task.from_array(rows[:, -1], request, name)
    return Arrays(name, len(rows), edges[:, 0], edges[:, 1], feat=rows[:, 1:-1], labels=labels)


def with_splits(found: Arrays, name: str) -> Arrays:
    files = [f"{name}_split_0.6_0.2_{index}.npz" for index in range(10)]
    columns: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    for path in fetch("geom_gcn/splits", files, f"{URL}splits/"):
        with np.load(path) as masks:
            for split in SPLITS:
                columns[split].append(masks[f"{split}_mask"])
    stacked = {split: np.stack(masks, 1) for split, masks in columns.items()}
    return replace(found, masks=stacked, origin=replace(found.origin, fully_supervised=True))
