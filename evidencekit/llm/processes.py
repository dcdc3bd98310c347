"""Sharing tuning and scoring among the processes that `accelerate launch` starts.

The first process runs the command. The others only wait to be told of a job, so files are read, written and printed
once. With one process, nothing here has any effect.
"""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from evidencekit.errors import InputError

_group: Any = None


def _launched() -> bool:
    return int(os.environ.get("WORLD_SIZE") or 1) > 1 and "MASTER_ADDR" in os.environ


def share_work() -> None:
    """Call this at the top of a script that `accelerate launch` starts. It returns only in the first process."""
    global _group
    if _group is not None or not _launched():
        return
    import torch
    from accelerate import PartialState

    first = PartialState(cpu=not torch.cuda.is_available()).is_main_process
    # A group of its own, since the others may wait for hours while the first builds or watches.
    _group = torch.distributed.new_group(backend="gloo", timeout=timedelta(days=3650))
    if first:
        return
    logging.getLogger("evidencekit").setLevel(logging.ERROR)
    while True:
        told: list[Any] = [None]
        try:
            torch.distributed.broadcast_object_list(told, 0, _group)
        except RuntimeError:  # The first process has ended, and its status is the one that counts.
            sys.exit(0)
        told[0]()


def check_shared() -> None:
    """Or one process would wait for the run's lock, while another held it and waited for that one to join in."""
    if _launched() and _group is None:
        raise InputError("This script runs in several processes; call evidencekit.share_work() at its top.")


def count() -> int:
    return 1 if _group is None else _group.size()


def tell(job: Callable[[], object]) -> None:
    """Have each other process call `job`, which must pickle. The first then does its own part."""
    if _group is not None:
        import torch

        torch.distributed.broadcast_object_list([job], 0, _group)


def own_part[T](items: Sequence[T]) -> Sequence[T]:
    """A stretch for each process, since neighbours share prefixes."""
    rank = 0 if _group is None else _group.rank()
    return items[len(items) * rank // count() : len(items) * (rank + 1) // count()]


def gathered[T](own: Sequence[T]) -> list[T]:
    """What every process made of its part, in order. All of them must call this."""
    if _group is None:
        return list(own)
    import torch

    parts: list[Any] = [None] * count()
    torch.distributed.all_gather_object(parts, own, _group)
    return [item for part in parts for item in part]
