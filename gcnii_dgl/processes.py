"""The processes that torchrun started, and what they do together through `torch.distributed`."""

import atexit
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

from gcnii_dgl.errors import InputError, PeerLostError

Value = TypeVar("Value")
_FROM_THE_BACKEND = re.compile(r"gloo|nccl|connection (closed|reset)", re.IGNORECASE)
_DIST_ERROR = getattr(dist, "DistError", ())  # New in torch 2.2.


class Team(NamedTuple):
    """Every process must make the same calls in the same order. A team of one sends nothing."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "Team":
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        return cls()

    @property
    def is_lead(self) -> bool:
        """The process that prints and saves."""
        return self.rank == 0

    @property
    def on_this_machine(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.size > 1 else 1

    @property
    def restarts(self) -> int:
        """How often torchrun has started this job again after a failure."""
        return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))

    @contextmanager
    def connected(self, device: torch.device, timeout: float) -> Iterator[None]:
        """Join the others, unless the caller has, and put the loss of one into plain words."""
        try:
            if self.size > 1 and not dist.is_initialized():
                self._connect(device, timedelta(seconds=timeout))
            yield
        except RuntimeError as error:
            is_lost = isinstance(error, _DIST_ERROR) or _FROM_THE_BACKEND.search(str(error))
            if self.size == 1 or not is_lost:
                raise
            raise PeerLostError(
                f"Process {self.rank} of {self.size} stopped because another one died or did not "
                f"answer for {timeout:g} s. Training with --out goes on from its last checkpoint "
                f"if you add --resume. ({str(error).splitlines()[0][:200]})"
            ) from error

    def _connect(self, device: torch.device, timeout: timedelta) -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        store = next(dist.rendezvous("env://", self.rank, self.size, timeout=timeout))[0]
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            # torchrun's store outlives a restart, with the dead processes' addresses in it.
            store=dist.PrefixStore(f"attempt_{self.restarts}", store),
            rank=self.rank,
            world_size=self.size,
            timeout=timeout,
        )
        atexit.register(_disconnect)

    def sum(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        where = "cuda" if dist.get_backend() == "nccl" else "cpu"
        totals = torch.tensor(values, dtype=torch.float64, device=where)
        dist.all_reduce(totals)
        return totals.tolist()

    def each(self, compute: Callable[[], Value]) -> list[Value]:
        """Every process's result, for all. A user's mistake in any one is raised in all."""
        if self.size == 1:
            return [compute()]
        outcomes: list[Any] = [None] * self.size
        try:
            outcome: Any = compute()
        except InputError as error:
            outcome = error
        dist.all_gather_object(outcomes, outcome)
        for outcome in outcomes:
            if isinstance(outcome, InputError):
                raise outcome
        return outcomes

    def lead(self, compute: Callable[[], Value]) -> Value:
        """The first process's result, for all."""
        results: list[Any] = self.each(lambda: compute() if self.is_lead else None)
        return results[0]

    def check_same(self, compute: Callable[[], str], what: str) -> None:
        """Files are copied between machines by hand, and a stale one would go unnoticed."""
        values = self.each(compute) if self.size > 1 else []
        if odd := [rank for rank, value in enumerate(values) if value != values[0]]:
            raise InputError(
                f"Processes 0 and {odd[0]} have different {what}. Give every machine a copy of "
                "the same files, and the same options."
            )

    def gather(self, value: Value) -> list[Value]:
        """Every process's value for the first one. The others get their own alone."""
        if self.size == 1:
            return [value]
        values: Any = [None] * self.size if self.is_lead else None
        dist.gather_object(value, values)
        return values or [value]

    def follow_lead(self, tensors: Sequence[torch.Tensor]) -> None:
        """Give these tensors the first process's values."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def deal(self, items: Sequence[Value]) -> list[Value | None]:
        """This process's items, padded with None so that all have as many.

        Up to here all draw the same random numbers, and from here on each its own.
        """
        if self.size > 1:
            seed_torch(int(torch.randint(2**62, ())) + self.rank)
        padded: list[Value | None] = [*items, *[None] * (-len(items) % self.size)]
        return padded[self.rank :: self.size]


def _disconnect() -> None:
    # Gloo's threads need the GIL to free the last exchange's tensors. If they get no turn first,
    # the wait for them never ends, or the process aborts.
    time.sleep(0.2)
    if dist.is_initialized():
        dist.destroy_process_group()


def seed_torch(seed: int) -> None:
    """Faster than `torch.manual_seed`, and leaves alone the GPUs that are not in use."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
