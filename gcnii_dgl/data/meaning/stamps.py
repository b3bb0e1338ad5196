"""The two fields of `ndata` in which each node carries its id and how it was loaded.

DGL keeps `ndata` through subgraphs, reordering, batching, copies, edits and `save_graphs`. A node
that is added later gets zeros in both fields.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from torch import Tensor

from gcnii_dgl.data.meaning.splits import SPLITS, Masks
from gcnii_dgl.errors import InputError
from gcnii_dgl.kernels.sparse_input import as_matrix
from gcnii_dgl.propagation.partitioned import WholeOrPart

ID_FIELD, STAMP_FIELD = "gcnii_id", "gcnii_stamp"
STAMP = np.dtype(
    [
        ("origin", np.int32),  # The key of the `Origin` that the node was loaded with.
        ("row", np.int32),  # Its number in that graph.
        ("encoding", np.int32),  # The key of its features' encoding, or 0 for plain numbers.
        ("classes", np.int32),  # The `key` of its labels, which is 0 for numbered classes.
        ("feat", np.int32),  # The checksum of its features as they were loaded.
        ("label", np.int32),  # The code of its label as it was loaded.
        ("drawn", np.int32),  # 0 if the split is the data's own, or else `split_codes`.
    ]
)
# An id is five words: its UTF-8 bytes, or a mark that no text starts with and then a number.
_ID_BYTES, _NUMBER, _HASH = 40, -1, -2
_CHECKED_ELEMENTS = 1 << 20


def key_of_json(value: Any) -> int:
    """A positive 31-bit hash of a JSON value, the same in every process."""
    digest = hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1 or 1


def text_hashes(texts: Iterable) -> np.ndarray:
    """A 64-bit hash of each value's text. Saved runs hold these, so they must never change."""
    digests = (hashlib.blake2b(str(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


def mixed(*numbers: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each sum of these whole numbers. Saved runs hold these too."""
    bits: Any = sum(each.astype(np.uint64) for each in numbers)
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(29)
    return np.asarray(bits)


def check_is_joint(graph: WholeOrPart) -> None:
    if not getattr(graph, "is_homogeneous", True) and not graph.is_block:  # type: ignore[union-attr]
        raise InputError("The graph has several types. Join them with load_graph(graph) first.")


def stamps_of(graph: WholeOrPart) -> np.ndarray:
    """A `STAMP` record for each node, all zeros where `load_graph` did not make the node."""
    check_is_joint(graph)
    if STAMP_FIELD not in graph.ndata:
        return np.zeros(graph.num_nodes(), STAMP)
    return graph.ndata[STAMP_FIELD].int().contiguous().numpy(force=True).view(STAMP)[:, 0]


def stamp_field(stamps: np.ndarray) -> Tensor:
    return torch.from_numpy(stamps.view(np.int32).reshape(len(stamps), -1))


def packed_ids(ids: np.ndarray) -> tuple[Tensor, dict[int, str]]:
    """The id field for these numbers or texts, and the texts that it has room only to hash.

    Its width is fixed because `dgl.batch` joins only fields of one width.
    """
    words = np.zeros((len(ids), _ID_BYTES // 8), np.int64)
    if ids.dtype.kind == "i":
        words[:, 0], words[:, 1] = _NUMBER, ids
        return torch.from_numpy(words), {}
    texts = pa.array(ids, pa.large_string())
    lengths = pc.binary_length(texts).to_numpy()
    fits = lengths <= _ID_BYTES
    short = texts.filter(pa.array(fits))
    data = np.frombuffer(short.buffers()[2] or b"", np.uint8, lengths[fits].sum())
    words.view(np.uint8)[np.arange(_ID_BYTES) < (lengths * fits)[:, None]] = data
    words[~fits, 0], words[~fits, 1] = _HASH, text_hashes(ids[~fits])
    return torch.from_numpy(words), dict(zip(words[~fits, 1].tolist(), ids[~fits], strict=True))


def unpacked_ids(
    field: Tensor, long_ids: Iterable[dict[int, str]], nodes: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Numbers if every id is one, or else text. An added node is called added-<its number>."""
    words = field.contiguous().numpy(force=True)
    if (is_number := words[:, 0] == _NUMBER).all():
        return words[nodes, 1].copy()
    words, is_number, numbers = words[nodes], is_number[nodes], np.arange(len(words))[nodes]
    is_hash = words[:, 0] == _HASH
    texts = np.where(is_number | is_hash, b"", words.view(f"S{_ID_BYTES}")[:, 0])
    ids = np.array([text.decode() for text in texts.tolist()], object)
    ids[is_number] = words[is_number, 1].astype(str)
    known = {key: text for each in long_ids for key, text in each.items()}
    try:
        ids[is_hash] = [known[key] for key in words[is_hash, 1].tolist()]
    except KeyError:
        raise InputError(
            f"Ids of over {_ID_BYTES} bytes do not last through save_graphs. Load the tables "
            f"again, or delete ndata[{ID_FIELD!r}] to number the nodes."
        ) from None
    added = np.flatnonzero(ids == "")
    ids[added] = [f"added-{node}" for node in numbers[added]]
    return ids


def row_checksums(values: Tensor) -> np.ndarray:
    """A checksum of each row's float32 values, the same dense or sparse, and 0 for all zeros."""
    factors = np.random.PCG64(0).random_raw(values.shape[1]) | np.uint64(1)

    def sums(matrix: Any) -> np.ndarray:
        numbers = matrix.data if sp.issparse(matrix) else matrix
        bits = (numbers.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)
        if sp.issparse(matrix):
            bits = sp.csr_matrix((bits, matrix.indices, matrix.indptr), matrix.shape)
        return (bits @ factors >> np.uint64(32)).astype(np.int32)

    rows = max(1, _CHECKED_ELEMENTS // values.shape[1])
    chunks = values.split(rows) if values.layout is torch.strided else [values]
    return np.concatenate([sums(as_matrix(chunk)) for chunk in chunks])


def split_codes(masks: Masks, count: int) -> np.ndarray:
    """One positive number for the splits that each node is in."""
    codes = np.ones(count, np.int32)
    for bit, split in enumerate(SPLITS, 1):
        codes |= np.asarray(masks.get(split, False), np.int32) << bit
    return codes
