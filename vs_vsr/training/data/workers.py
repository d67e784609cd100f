"""Worker processes that compute a function of consecutive keys, in order."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import DataLoader, Dataset

# Forked workers share the decoded sources. Elsewhere, each worker decodes for itself.
CAN_FORK = sys.platform == "linux"


class _FunctionDataset(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, index: Any) -> Any:
        return self._function(index)


def _return_unchanged(value: Any) -> Any:
    return value


def map_in_workers[Key, Value](
    function: Callable[[Key], Value],
    keys: Iterable[Key],
    worker_count: int,
    pin_memory: bool = False,
) -> Iterator[Value]:
    if not worker_count:
        return map(function, keys)
    loader = DataLoader(
        _FunctionDataset(function),
        batch_size=None,
        sampler=keys,
        num_workers=worker_count,
        collate_fn=_return_unchanged,
        pin_memory=pin_memory,
        prefetch_factor=4,
        multiprocessing_context="fork" if CAN_FORK else "spawn",
    )
    return iter(loader)
