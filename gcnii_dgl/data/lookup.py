"""From text ids to node numbers.

A general hash join waits for three cache misses in turn for each id, which on a large edge table
takes several times as long as parsing it. Here each step runs over a group of ids, so that their
misses overlap.
"""

from typing import Any

import numba
import numpy as np
import pyarrow as pa
from numba import prange, uint64

from gcnii_dgl.kernels.launch import compiled, kernel, share

_GROUP = 256


@numba.njit(_nrt=False)
def _hash(text: np.ndarray, start: int, stop: int) -> Any:
    """FNV-1a, with its high bits folded into the low ones."""
    value = uint64(0xCBF29CE484222325)
    for index in range(start, stop):
        value = (value ^ uint64(text[uint64(index)])) * uint64(0x100000001B3)
    value = (value ^ (value >> uint64(32))) * uint64(0x9E3779B97F4A7C15)
    return value ^ (value >> uint64(32))


@compiled
def _fill(slots: np.ndarray, offsets: np.ndarray, text: np.ndarray) -> None:
    """Open addressing. A slot holds a node's number and where its id starts and stops."""
    last = uint64(len(slots) - 1)
    for node in range(len(offsets) - 1):
        slot = _hash(text, offsets[node], offsets[node + 1]) & last
        while slots[slot, 0] >= 0:
            slot = (slot + uint64(1)) & last
        slots[slot, 0], slots[slot, 1], slots[slot, 2] = node, offsets[node], offsets[node + 1]


@numba.njit(_nrt=False)
def _same(known: np.ndarray, first: int, text: np.ndarray, start: int, length: int) -> bool:
    for index in range(length):
        if known[uint64(first + index)] != text[uint64(start + index)]:
            return False
    return True


@kernel
def _find(
    parts: int,
    numbers: np.ndarray,
    slots: np.ndarray,
    known: np.ndarray,
    offsets: np.ndarray,
    text: np.ndarray,
) -> None:
    last = uint64(len(slots) - 1)
    for part in prange(parts):
        begin, end = share(len(numbers), part, parts)
        homes, starts = np.empty(_GROUP, np.uint64), np.empty(_GROUP, np.uint64)
        for first in range(begin, end, _GROUP):
            count = min(_GROUP, end - first)
            for i in range(count):
                homes[i] = _hash(text, offsets[first + i], offsets[first + i + 1]) & last
            for i in range(count):
                starts[i] = max(slots[homes[i], 1], 0)
            for i in range(count):  # Only to bring the ids into the cache.
                numbers[first + i] = known[starts[i]]
            for i in range(count):
                slot, start = homes[i], offsets[first + i]
                length = offsets[first + i + 1] - start
                while slots[slot, 0] >= 0 and not (
                    slots[slot, 2] - slots[slot, 1] == length
                    and _same(known, slots[slot, 1], text, start, length)
                ):
                    slot = (slot + uint64(1)) & last
                numbers[first + i] = slots[slot, 0]


def _buffers(strings: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, text = strings.buffers()
    arrays = (
        np.frombuffer(offsets, np.int32)[strings.offset :][: len(strings) + 1],
        np.frombuffer(text, np.uint8),
    )
    for array in arrays:
        array.flags.writeable = False  # One compilation, whoever owns the memory.
    return arrays


def numbers_of(ends: pa.ChunkedArray, ids: pa.StringArray) -> np.ndarray:
    """The position of each of `ends` among the distinct `ids`, or -1. No id is null or empty."""
    numbers = np.full(len(ends), -1, np.int32)
    if not len(ids):
        return numbers
    slots = np.full((2 << len(ids).bit_length(), 3), -1, np.int32)
    offsets, known = _buffers(ids)
    _fill(slots, offsets, known)
    done = 0
    for chunk in filter(len, ends.chunks):
        _find(numbers[done : done + len(chunk)], slots, known, *_buffers(chunk))
        done += len(chunk)
    return numbers
