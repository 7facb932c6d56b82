"""What goes on beside a compile: a plan is compiled while Dynamo builds its guards, and a terminal is kept told."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rutile._progress import progress
from rutile._rutile import Plan

# A shorter wait shows nothing.
_PATIENCE_SECONDS = 1.0

_workers: dict[Plan, threading.Thread] = {}
_lock = threading.Lock()


def start(plan: Plan) -> threading.Thread:
    def prepare() -> None:
        # The first run tries again, and raises where the user sees it.
        with suppress(Exception):
            plan.prepare()
        del _workers[plan]

    with _lock:
        if (worker := _workers.get(plan)) is None:
            _workers[plan] = worker = threading.Thread(target=prepare, name="rutile-compile")
            worker.start()
    return worker


def wait_for(plan: Plan) -> None:
    """The plan would compile by itself, but in silence and deaf to Ctrl-C."""
    with shown("making machine code"):
        start(plan).join()


@contextmanager
def shown(stage: str) -> Iterator[None]:
    """Counts the seconds of a long stage on a terminal."""
    done, began = threading.Event(), time.monotonic()

    def count() -> None:
        with progress("torch.compile") as show:
            while not done.wait(_PATIENCE_SECONDS):
                show(f"{stage}, {time.monotonic() - began:.0f} s")

    counter = threading.Thread(target=count, name="rutile-progress")
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()
