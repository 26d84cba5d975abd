"""Runs the compiles of a prewarm on this machine, several at a time."""

import queue
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from ex_jit import build
from ex_jit.fleet.tasks import Task
from ex_jit.program import Program

Outcome = tuple[Task, Program | BaseException]


def group_by_source(tasks: Iterable[Task]) -> list[list[Task]]:
    """Tasks that can share precompiled headers, the largest group first so that it does not finish last."""
    groups: dict[object, list[Task]] = {}
    for task in tasks:
        groups.setdefault((task.arch, *task.job.snapshot.inputs.items()), []).append(task)
    return sorted(groups.values(), key=len, reverse=True)


def build_here(tasks: Sequence[Task], jobs: int) -> Iterator[Outcome]:
    """Build and store each task, and yield it when it is done. Closing the iterator starts no more."""
    work = _Work(group_by_source(tasks))
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()

    def serve() -> None:
        for task in work.share():
            try:
                outcomes.put((task, build.build(task.compiler, task.job, mode="allow")))
            except BaseException as error:
                outcomes.put((task, error))

    try:
        for _ in range(min(jobs, len(tasks))):
            # A daemon, so that Ctrl-C does not wait for a long compile.
            threading.Thread(target=serve, name="ex-jit prewarm", daemon=True).start()
        for _ in tasks:
            yield outcomes.get()
    finally:
        work.cancel()


class _Work:
    """Keeps each thread on one source while others are untouched, since a new source costs its headers."""

    def __init__(self, groups: list[list[Task]]) -> None:
        self._lock = threading.Lock()
        self._untouched = deque(map(deque, groups))
        self._begun: list[deque[Task]] = []

    def share(self) -> Iterator[Task]:
        """One thread's tasks."""
        group: deque[Task] = deque()
        while True:
            with self._lock:
                group = group or self._next_group()
                if not group:
                    return
                task = group.popleft()
            yield task

    def cancel(self) -> None:
        with self._lock:
            self._untouched.clear()
            for group in self._begun:
                group.clear()

    def _next_group(self) -> deque[Task]:
        self._begun = [group for group in self._begun if group]
        if not self._untouched:
            return max(self._begun, key=len, default=deque())
        self._begun.append(self._untouched.popleft())
        return self._begun[-1]
