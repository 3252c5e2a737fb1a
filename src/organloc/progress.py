"""Progress bars on standard error. The library is silent unless a caller asks for them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any

from organloc.core.names import printable
from organloc.threads import Item, Outcome, thread_map

MOST_BARS = 12  # a parameter search has hundreds of loops

_display: ContextVar[Any] = ContextVar("progress display", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw a bar for each long loop that runs inside this block."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[rate]}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=2) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def track(items: Iterable[Item], description: str, *, total: int | None = None) -> Iterator[Item]:
    """Yield ``items``, with a bar if progress is being shown."""
    display = _display.get()
    if display is None:
        yield from items
        return
    if total is None and hasattr(items, "__len__"):
        total = len(items)  # type: ignore[arg-type]
    for earlier in display.tasks[:-MOST_BARS]:
        if earlier.finished:
            display.update(earlier.id, visible=False)
    task, start = display.add_task(printable(description), total=total, rate=""), display.get_time()
    for done, item in enumerate(items, 1):
        yield item
        display.update(task, advance=1, rate=f"{done / max(display.get_time() - start, 1e-3):.1f}/s")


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
