"""An adjacency cut into runs of targets, whose sums stay in the cache until the next pass."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcnii_dgl.kernels.buffers import new_matrix
from gcnii_dgl.kernels.launch import compiled
from gcnii_dgl.propagation.messages import Messenger, index_type

TILE_ELEMENTS = 1 << 21
_NARROWEST_STRIP = 32


class _Tile(NamedTuple):
    targets: range
    edges: slice
    messenger: Messenger


class Tiles:
    """Sums of float32 features of one width, on the CPU and without gradients.

    DGL's vectorised kernel, several times the faster, runs only if each edge weight is repeated
    across the columns. So a weighted graph's rows are passed as several narrow strips, each a node
    of its own, whose edges share one short row of repeats.
    """

    def __init__(
        self, starts: Tensor, sources: Tensor, weights: Tensor | None, num_sources: int, width: int
    ) -> None:
        self._weights = None if weights is None else weights.float().unsqueeze(1)
        self._strips = 1 if weights is None else _count_strips(width)
        self._columns, self._tiles = width // self._strips, []
        targets = len(starts) - 1
        bounds = np.union1d(np.arange(0, targets, max(1, TILE_ELEMENTS // width)), [targets])
        if weights is not None:
            firsts = np.arange(0, len(sources), max(1, TILE_ELEMENTS // self._columns))
            bounds = np.union1d(bounds, np.searchsorted(starts.numpy(), firsts))
        for first, stop in pairwise(bounds.tolist()):
            edges = slice(int(starts[first]), int(starts[stop]))
            structure = starts[first : stop + 1] - edges.start, sources[edges], num_sources
            messenger = (
                Messenger(*structure) if weights is None else _in_strips(*structure, self._strips)
            )
            self._tiles.append(_Tile(range(first, stop), edges, messenger))
        self._sums_shape = max(len(tile.targets) for tile in self._tiles), width
        # DGL wants a row for each strip's edge. Only those of the first strip are ever touched.
        most_edges = max(tile.edges.stop - tile.edges.start for tile in self._tiles)
        self._repeats_shape = self._strips * most_edges, self._columns
        self._kept_repeats: Tensor | None = None

    def sums(self, feat: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each tile's first target and sums, which the next tile overwrites."""
        room = new_matrix(*self._sums_shape)
        strips = feat if self._strips == 1 else feat.reshape(-1, self._columns)
        for tile in self._tiles:
            out = torch.from_numpy(room[: len(tile.targets)].reshape(-1, self._columns))
            sums = tile.messenger.sum(strips, self._repeated(tile), out)
            yield (
                tile.targets.start,
                sums if self._strips == 1 else sums.view(len(tile.targets), -1),
            )

    def _repeated(self, tile: _Tile) -> Tensor | None:
        if self._weights is None or self._kept_repeats is not None:
            return self._kept_repeats
        weights = self._weights[tile.edges]
        repeats = torch.from_numpy(new_matrix(*self._repeats_shape)[: self._strips * len(weights)])
        repeats[: len(weights)] = weights
        if len(self._tiles) == 1:
            self._kept_repeats = repeats
        return repeats


def _count_strips(width: int) -> int:
    return max((n for n in range(1, width // _NARROWEST_STRIP + 1) if width % n == 0), default=1)


def _in_strips(starts: Tensor, sources: Tensor, num_sources: int, strips: int) -> Messenger:
    """Node n becomes the nodes from n * strips on, and each edge one for each of them."""
    ids = index_type(strips * max(num_sources, len(sources), len(starts)))
    new_starts = torch.zeros(strips * (len(starts) - 1) + 1, dtype=ids)
    new_sources, rows = (torch.empty(strips * len(sources), dtype=ids) for _ in range(2))
    _repeat_edges(*(t.numpy() for t in (new_starts, new_sources, rows, starts, sources)), strips)
    return Messenger(new_starts, new_sources, strips * num_sources, rows)


@compiled
def _repeat_edges(
    new_starts: np.ndarray,
    new_sources: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    sources: np.ndarray,
    strips: int,
) -> None:
    slot = 0
    for target in range(len(starts) - 1):
        for strip in range(strips):
            for edge in range(starts[target], starts[target + 1]):
                new_sources[slot], rows[slot] = sources[edge] * strips + strip, edge
                slot += 1
            new_starts[target * strips + strip + 1] = slot
