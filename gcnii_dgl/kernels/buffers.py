"""Recycled output matrices for the kernels.

Touching fresh memory costs more than a fused pass over it. A matrix's memory therefore returns to
a pool when its last tensor dies, and the pool itself lasts only while something uses or holds it.
"""

import weakref
from collections import deque

import numpy as np

_CACHE_LINE = 64
_SPARE_BYTES = 128 << 20
_MIN_SPARES, _MAX_SPARES = 3, 256


class Pool:
    """Spare memory for float32 matrices of one shape."""

    def __init__(self, rows: int, columns: int) -> None:
        self.shape = (rows, columns)
        self.bytes = 4 * rows * columns
        fitting = _SPARE_BYTES // max(self.bytes, 1)
        self.spares: deque[tuple[np.ndarray, dict]] = deque(
            maxlen=min(max(fitting, _MIN_SPARES), _MAX_SPARES)
        )

    def take(self) -> tuple[np.ndarray, dict]:
        try:
            return self.spares.pop()
        except IndexError:
            # Unlike torch, NumPy asks for huge pages, which are faster to touch and to gather from.
            memory = np.empty(self.bytes + _CACHE_LINE, np.uint8)
            address = memory.ctypes.data + -memory.ctypes.data % _CACHE_LINE
            interface = {"shape": self.shape, "typestr": "f4", "data": (address, False)}
            return memory, interface


class _Loan:
    """The owner of a matrix's memory, which NumPy and torch keep alive through every view."""

    def __init__(self, pool: Pool) -> None:
        self.memory, self.__array_interface__ = pool.take()
        self.pool = pool

    def __del__(self) -> None:
        if pool := getattr(self, "pool", None):  # Absent after a MemoryError.
            pool.spares.append((self.memory, self.__array_interface__))


_pools: weakref.WeakValueDictionary[tuple[int, int], Pool] = weakref.WeakValueDictionary()


def pool_for(rows: int, columns: int) -> Pool:
    """The pool for this shape. Holding it keeps its spares from one training step to the next."""
    return _pools.get((rows, columns)) or _pools.setdefault((rows, columns), Pool(rows, columns))


def new_matrix(rows: int, columns: int) -> np.ndarray:
    """An uninitialised float32 matrix that starts on a cache line."""
    return np.asarray(_Loan(pool_for(rows, columns)))
