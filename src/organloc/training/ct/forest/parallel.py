"""Threads with a progress bar."""

from collections.abc import Callable, Collection
from threading import Lock

from organloc.progress import track
from organloc.threads import Item, Outcome, thread_map


def tracked_map(
    function: Callable[[Item], Outcome], items: Collection[Item], description: str
) -> list[Outcome]:
    """``thread_map``, with a bar that moves as items finish."""
    bar, lock = track(range(len(items)), description), Lock()
    next(bar, None)

    def run(item: Item) -> Outcome:
        outcome = function(item)
        with lock:
            next(bar, None)
        return outcome

    return thread_map(run, items)
