"""Work on several threads: a function over samples, and tasks that run beside the main one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Start = Callable[[Callable[[], None]], None]
"""Has a task done, at once or beside what the caller does next."""


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """The results come in order, and few of them are in memory at a time. The caller's plugins stay in force."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(copy_context().run, function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def at_once(task: Callable[[], None]) -> None:
    task()


@contextmanager
def side_tasks(threads: int) -> Iterator[Start]:
    """Runs tasks on a second thread, if there may be one, and waits for them at the end of the block.

    A task's error takes the place of the block's own, as if the task had run when it was started.
    """
    if threads == 1:
        yield at_once
        return
    started: list[Future[None]] = []
    with ThreadPoolExecutor(1) as pool:
        try:
            yield lambda task: started.append(pool.submit(copy_context().run, task))
        except Exception:
            _wait_for(started)
            raise
        _wait_for(started)


def _wait_for(tasks: Iterable[Future[None]]) -> None:
    for task in tasks:
        task.result()
