"""Share tasks among Python threads. Kernels release the interpreter's lock, and their exceptions get through."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def share_out(
    tasks: Sequence[Any],
    worker: Callable[[], Callable[[Any], Result]],
    threads: int,
    halt: threading.Event | None = None,
) -> list[Result]:
    """Give each thread a function from `worker`, and let them take the tasks in turn.

    A failure or Ctrl-C sets `halt`, which a long task should watch. The error of the earliest task is raised.
    """
    results: list[Any] = [None] * len(tasks)
    failures: dict[int, BaseException] = {}
    waiting, stop = iter(range(len(tasks))), halt or threading.Event()

    def work() -> None:
        place = -1
        try:
            do = worker()
            while not stop.is_set() and (place := next(waiting, -1)) >= 0:
                results[place] = do(tasks[place])
        except BaseException as error:
            failures[-1 if isinstance(error, KeyboardInterrupt) else place] = error
            stop.set()

    if min(threads, len(tasks)) <= 1:
        work()
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            try:
                helpers = [pool.submit(work) for _ in range(min(threads, len(tasks)) - 1)]
                work()
                for helper in helpers:
                    helper.result()
            finally:
                stop.set()
    if failures:
        raise failures[min(failures)]
    return results
