"""Compiles a plan on another thread, while Dynamo builds the guards of its frame."""

import threading
from contextlib import suppress

from rutile._rutile import Plan

_workers: dict[Plan, threading.Thread] = {}


def start(plan: Plan) -> None:
    def prepare() -> None:
        # The first run tries again, and raises where the user sees it.
        with suppress(Exception):
            plan.prepare()
        del _workers[plan]

    _workers[plan] = worker = threading.Thread(target=prepare, name="rutile-compile")
    worker.start()


def wait_for(plan: Plan) -> None:
    """The plan would wait by itself, but deaf to Ctrl-C."""
    if (worker := _workers.get(plan)) is not None:
        worker.join()
