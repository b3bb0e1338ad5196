"""Compile Numba kernels and run them on torch's threads."""

import functools
import os
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from gcnii_dgl import progress

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


class _CompilingNotice(event.Listener):
    """Explains the first use's wait, once. A kernel that is found on disk sends no event."""

    was_given = False

    def on_start(self, started: event.Event) -> None:
        if not self.was_given and started.data["dispatcher"].__module__.startswith("gcnii_dgl."):
            self.was_given = True
            progress.say("Compiling kernels for this processor. They are kept for the next time.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilingNotice())


def covers(*tensors: Tensor | None) -> bool:
    """Whether the kernels can read these tensors: dense float32 on the CPU.

    A trace would record a kernel's result as a constant.
    """
    return not torch.jit.is_tracing() and all(
        tensor is None
        or (tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided)
        for tensor in tensors
    )


NOTHING = np.empty((0, 0), np.float32)


def as_array(tensor: Tensor | None) -> np.ndarray:
    """A contiguous view for a kernel. None becomes an empty matrix, so one compilation serves."""
    return NOTHING if tensor is None else tensor.contiguous().numpy(force=True)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, and keep the result on disk if there is a folder to write to."""
    try:
        return numba.njit(function, nogil=True, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, nogil=True, **options)


@functools.cache
def _threads_are_safe() -> bool:
    threads = torch.get_num_threads()
    numba.get_num_threads()  # Starts Numba's threading layer, which overwrites torch's count.
    torch.set_num_threads(threads)
    return numba.threading_layer() != "workqueue"  # That one aborts if two threads enter it.


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(threads, ...)`, which loops over `prange(threads)`.

    Callers leave out `threads`: it is torch's thread count. Their shares run one after another
    where threads are unsafe, with the same result.
    """
    threaded = compiled(function, parallel=True)
    # Numba's disk cache tells functions apart by name, not by their options.
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_serial"
    serial = compiled(twin)

    @functools.wraps(function)
    def launch(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        if threads == 1 or _forked or not _threads_are_safe():
            serial(threads, *arguments)
        elif threads >= numba.config.NUMBA_NUM_THREADS:
            threaded(threads, *arguments)
        else:
            numba_threads = numba.get_num_threads()
            numba.set_num_threads(threads)
            try:
                threaded(threads, *arguments)
            finally:
                numba.set_num_threads(numba_threads)

    return launch


@numba.njit
def share(count: int, thread: int, threads: int) -> tuple[Any, Any]:
    """The bounds of one thread's equal share of `count` items."""
    return count * np.int64(thread) // threads, count * (np.int64(thread) + 1) // threads
