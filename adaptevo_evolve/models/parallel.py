"""Run model work on many items at once."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dspy

from ..core.progress import Progress
from .managed import ManagedLM

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def parallel(
    work: Callable[[_Item], _Result], items: Sequence[_Item], lm: ManagedLM, progress: Progress, title: str
) -> list[_Result]:
    """Results in order. On an error or Ctrl-C, calls in flight finish first, so that their replies are journalled."""
    if not items:
        return []
    ledger = lm.role.ledger
    ledger.require(lm.role.name, len(items))
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    waiting = iter(range(len(items)))
    finished = threading.Semaphore(0)

    def worker(advance: Callable[[], None]) -> None:
        try:
            with dspy.context(lm=lm, trace=None, disable_history=True, warn_on_type_mismatch=False):
                while not errors and (index := next(waiting, None)) is not None:
                    results[index] = work(items[index])
                    advance()
        except BaseException as error:
            errors.append(error)
        finally:
            finished.release()

    with progress.bar(title, len(items)) as advance:
        running = 0
        try:
            for _ in range(min(lm.role.throttle.most, len(items))):
                threading.Thread(target=contextvars.copy_context().run, args=(worker, advance), daemon=True).start()
                running += 1
            while running:
                running -= finished.acquire()
        except KeyboardInterrupt as interrupt:
            errors.append(interrupt)
            ledger.halt()
            progress.say("Stopping once the calls in flight are saved. Press Ctrl-C again to abandon them.")
            while running:
                running -= finished.acquire()
            raise
    if errors:
        raise errors[0]
    return results
