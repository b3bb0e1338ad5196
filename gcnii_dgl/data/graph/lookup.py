"""From text ids to node numbers.

A general hash join waits for three cache misses in turn for each id, which on a large edge table
takes several times as long as parsing it. Here a slot holds its id's first 16 bytes, so most ids
cost one miss, and the misses of a group of ids overlap.
"""

from typing import Any

import numba
import numpy as np
import pyarrow as pa
from numba import prange, uint64

from gcnii_dgl.kernels.launch import compiled, kernel, share
from gcnii_dgl.progress import reported

_GROUP = 64
# A slot's words: an id's first two, its length (0 if the slot is free), and its node's number.
_FIRST, _SECOND, _LENGTH, _NODE = range(4)


@numba.njit(_nrt=False, forceinline=True)
def _word(words: np.ndarray, start: int, stop: int) -> Any:
    """Up to eight bytes from `start` on, with zeros from `stop` on."""
    length = min(max(stop - start, 0), 8)
    return words[uint64(start)] & ~(~uint64(0) << uint64(4 * length) << uint64(4 * length))


@numba.njit(_nrt=False, forceinline=True)
def _home(words: np.ndarray, start: int, stop: int, slots: int) -> Any:
    value = uint64(0)
    for position in range(start, stop, 8):
        value = (value ^ _word(words, position, stop)) * uint64(0x9E3779B97F4A7C15)
        value ^= value >> uint64(32)
    return (value * uint64(0xBF58476D1CE4E5B9) >> uint64(32)) * uint64(slots) >> uint64(32)


@compiled
def _fill(slots: np.ndarray, offsets: np.ndarray, words: np.ndarray) -> None:
    for node in range(len(offsets) - 1):
        start, stop = offsets[node], offsets[node + 1]
        slot = np.int64(_home(words, start, stop, len(slots)))
        while slots[slot, _LENGTH]:
            slot = (slot + 1) % len(slots)
        slots[slot, _FIRST], slots[slot, _SECOND] = (
            _word(words, start, stop),
            _word(words, start + 8, stop),
        )
        slots[slot, _LENGTH], slots[slot, _NODE] = stop - start, node


@numba.njit(_nrt=False)
def _same_tail(known: np.ndarray, first: int, words: np.ndarray, start: int, length: int) -> bool:
    for at in range(16, length, 8):
        if _word(known, first + at, first + length) != _word(words, start + at, start + length):
            return False
    return True


@kernel
def _find(
    threads: int,
    numbers: np.ndarray,
    slots: np.ndarray,
    known_offsets: np.ndarray,
    known: np.ndarray,
    offsets: np.ndarray,
    words: np.ndarray,
) -> None:
    for thread in prange(threads):
        begin, end = share(len(numbers), thread, threads)
        homes, lengths = np.empty(_GROUP, np.int64), np.empty(_GROUP, np.int64)
        for first in range(begin, end, _GROUP):
            count = min(_GROUP, end - first)
            for i in range(count):
                homes[i] = _home(words, offsets[first + i], offsets[first + i + 1], len(slots))
            for i in range(count):  # No load waits for another here.
                lengths[i] = slots[homes[i], _LENGTH]
            for i in range(count):
                slot, length, start, stop = (
                    homes[i],
                    lengths[i],
                    offsets[first + i],
                    offsets[first + i + 1],
                )
                head = _word(words, start, stop), _word(words, start + 8, stop)
                while length:
                    node = np.int64(slots[slot, _NODE])
                    if (
                        length == stop - start
                        and (slots[slot, _FIRST], slots[slot, _SECOND]) == head
                        and (
                            length <= 16
                            or _same_tail(known, known_offsets[node], words, start, length)
                        )
                    ):
                        numbers[first + i] = node
                        break
                    slot = slot + 1 if slot + 1 < len(slots) else 0
                    length = np.int64(slots[slot, _LENGTH])


def _offsets_and_words(strings: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Where each string starts, and the eight bytes that begin at each byte."""
    offsets = np.frombuffer(strings.buffers()[1], np.int32)[strings.offset :][: len(strings) + 1]
    text = np.frombuffer(strings.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    padded = np.concatenate([text, np.zeros(16, np.uint8)])
    return offsets - offsets[0], np.ndarray(len(text) + 8, "<u8", padded, strides=(1,))


def numbers_of(ends: pa.ChunkedArray, ids: pa.StringArray) -> np.ndarray:
    """The position of each of `ends` among the distinct `ids`, or -1. No id is null or empty."""
    numbers = np.full(len(ends), -1, np.int32)
    if not len(ids):
        return numbers
    slots, known = np.zeros((3 * len(ids), 4), np.uint64), _offsets_and_words(ids)
    _fill(slots, *known)
    done = 0
    for chunk in reported([each for each in ends.chunks if len(each)], "runs of edges"):
        _find(numbers[done : done + len(chunk)], slots, *known, *_offsets_and_words(chunk))
        done += len(chunk)
    return numbers
