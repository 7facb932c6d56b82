"""Candidates in, their times out, with the fewest runs that tell the fastest from the rest.

Candidates take turns, so that a clock that drifts slows them all alike. After each round those that cannot win leave.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Candidate = TypeVar("Candidate")

# The runs of each candidate, and by what factor its best time may then exceed the leader's usual time.
_ROUNDS = [(1, 3.0), (2, 1.5), (4, 1.2), (8, 1.08), (16, 1.03), (32, 1.0)]
# What a first run may spend on loading code and touching memory.
_FIRST_RUN_MS = 5.0
# Slow kernels get fewer runs, but this many rounds in any case.
_BUDGET_SECONDS, _LEAST_ROUNDS = 0.15, 3


def race(
    candidates: list[Candidate],
    measure: Callable[[list[Candidate]], list[float]],
    show: Callable[[str], None],
    typical: Callable[[list[float]], float] = statistics.median,
) -> tuple[Candidate, Mapping[Candidate, list[float]]]:
    """Gives the winner, and each one's times. `measure` runs a list of candidates in its order."""
    times: dict[Candidate, list[float]] = {each: [] for each in candidates}
    alive, start, turn_seconds = list(times), time.perf_counter(), 0.0

    def usual(candidate: Candidate) -> float:
        return typical(times[candidate][1:] or times[candidate])

    for number, (runs, margin) in enumerate(_ROUNDS):
        began = time.perf_counter()
        affordable = math.floor((start + _BUDGET_SECONDS - began) / turn_seconds) if turn_seconds else runs
        runs = min(runs, max(affordable, number < _LEAST_ROUNDS))
        if runs < 1 or (number and len(alive) == 1):
            break
        show(f"timing {len(alive)} of {len(times)}")
        for candidate, taken in zip(alive * runs, measure(alive * runs), strict=True):
            times[candidate].append(taken)
        bound = margin * min(map(usual, alive)) + (0 if number else _FIRST_RUN_MS)
        ran, alive = len(alive) * runs, [each for each in alive if min(times[each]) <= bound]
        turn_seconds = (time.perf_counter() - began) / ran * len(alive)
    return min(alive, key=usual), {each: taken[1:] or taken for each, taken in times.items()}
