"""Recycled output matrices for the kernels.

Touching fresh memory costs more than a fused pass over it. A matrix's memory therefore returns to
one pool when its last tensor dies, and the pool itself lasts only while something uses or holds it.
"""

import threading
import weakref
from typing import NamedTuple

import numpy as np

_CACHE_LINE = 64
# All spares together take at most these bytes and room for three of the largest among them.
_SPARE_BYTES, _LARGE_SPARES = 128 << 20, 3
IDLE_BYTES = 32 << 20  # With more spares than this, fresh memory takes the place of some.
_MAX_SPARES = 512


class _Memory(NamedTuple):
    size: int
    address: int
    array: np.ndarray


class Pool:
    """Spare memory, oldest first.

    A loan can end in any thread, and inside any call. So nobody waits for the lock: while it is
    held, memory is simply allocated or freed.
    """

    def __init__(self) -> None:
        self.spares: list[_Memory] = []
        self.bytes, self._lock = 0, threading.Lock()

    def take(self, size: int) -> _Memory:
        if self._lock.acquire(blocking=False):
            try:
                for index in range(len(self.spares) - 1, -1, -1):
                    if self.spares[index].size == size:
                        self.bytes -= size
                        return self.spares.pop(index)
                self._shrink(max(IDLE_BYTES, self.bytes - size))
            finally:
                self._lock.release()
        # Unlike torch, NumPy asks for huge pages, which are faster to touch and to gather from.
        array = np.empty(size + _CACHE_LINE, np.uint8)
        return _Memory(size, array.ctypes.data + -array.ctypes.data % _CACHE_LINE, array)

    def give(self, memory: _Memory) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self.spares.append(memory)
                self.bytes += memory.size
                if self.bytes > _SPARE_BYTES or len(self.spares) > _MAX_SPARES:
                    largest = max(spare.size for spare in self.spares)
                    self._shrink(_SPARE_BYTES + _LARGE_SPARES * largest)
            finally:
                self._lock.release()

    def empty(self) -> None:
        with self._lock:
            self._shrink(0)

    def _shrink(self, most_bytes: int) -> None:
        while self.bytes > most_bytes or len(self.spares) > _MAX_SPARES:
            self.bytes -= self.spares.pop(0).size


class _Loan:
    """The owner of a matrix's memory, which NumPy and torch keep alive through every view."""

    def __init__(self, rows: int, columns: int) -> None:
        self.pool = shared_pool()
        self.memory = self.pool.take(_size_class(4 * rows * columns))
        data = self.memory.address, False
        self.__array_interface__ = {"shape": (rows, columns), "typestr": "f4", "data": data}

    def __del__(self) -> None:
        if memory := getattr(self, "memory", None):  # Absent after a MemoryError.
            self.pool.give(memory)


def _size_class(size: int) -> int:
    """Rounded up by at most a sixteenth, so that graphs of similar sizes share their memory."""
    step = 1 << max(int(size).bit_length() - 5, 6)
    return -(-int(size) // step) * step


_pools: weakref.WeakValueDictionary[None, Pool] = weakref.WeakValueDictionary()


def shared_pool() -> Pool:
    return _pools.get(None) or _pools.setdefault(None, Pool())


def release_spares() -> None:
    shared_pool().empty()


def new_matrix(rows: int, columns: int) -> np.ndarray:
    """An uninitialised float32 matrix that starts on a cache line."""
    return np.asarray(_Loan(rows, columns))
