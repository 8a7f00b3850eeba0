"""Work on several threads: a function over samples, and tasks that run beside the main one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

Submit = Callable[[Callable[[], None]], None]
"""A function that runs a task, either at once or beside what its caller does next."""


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


class SideTasks:
    """Runs tasks on a second thread, if there may be one, and waits for them at the end of its `with` block.

    A task's error takes the place of the block's own, as if the task had run when it was submitted.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(1) if threads > 1 else None
        self._submitted: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None or isinstance(error, Exception):  # An interrupt waits for nothing.
                self.wait()
        finally:
            if self._pool:
                self._pool.shutdown(wait=False, cancel_futures=True)

    def submit(self, task: Callable[[], None]) -> None:
        if self._pool:
            self._submitted.append(self._pool.submit(copy_context().run, task))
        else:
            task()

    def wait(self) -> None:
        """Wait for the tasks so far, and raise the first one's error."""
        while self._submitted:
            self._submitted.pop(0).result()
