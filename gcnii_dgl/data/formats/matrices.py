"""Adjacency matrices: SciPy's, and Matrix Market files."""

import io
import re
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcnii_dgl.data.formats.found import Arrays
from gcnii_dgl.data.formats.streams import File
from gcnii_dgl.errors import InputError
from gcnii_dgl.memory import check_fits

NODE_BYTES = 100  # At least this much is spent on each node, however few edges there are.


def from_matrix(matrix: Any, where: str = "The matrix") -> Arrays:
    """Entry (i, j) is the weight of an edge from i to j."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{where} has shape {matrix.shape} and holds {matrix.dtype}, but an adjacency matrix "
            "is square, with real numbers. Give other edges as a table."
        )
    check_fits(NODE_BYTES * matrix.shape[0], where)
    edges = sp.csr_matrix(matrix).tocoo(copy=True)
    edges.eliminate_zeros()
    weights = edges.data if (edges.data != 1).any() else None
    return Arrays(where, matrix.shape[0], edges.row, edges.col, weights)


def read_matrix_market(file: File) -> Arrays:
    """The nodes' ids are the file's own numbers, which count from 1."""
    from scipy.io import mmread

    # Some collections start the banner with one percent sign, where SciPy needs two.
    text = b"%%" + file.utf8().to_pybytes().lstrip(b"%")
    if not re.search(rb"\A(%.*\n)+\s*(\d+)\s+\2\b", text):  # Some comment out the line of sizes.
        text = re.sub(rb"(?m)^%\s*((\d+) \2 \d+\s*)$", rb"\1", text, count=1)
    found = from_matrix(mmread(io.BytesIO(text)), file.where)
    found.ids = np.arange(1, found.count + 1)
    return found
