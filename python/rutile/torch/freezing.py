"""A plan and its inputs in; out, for `freeze`, a plan in which the weights among them are constants.

What follows from constants alone is computed once. A weight that is later replaced or written to becomes an input
again, at the price of one more compilation.
"""

from typing import Any

import torch

from rutile._rutile import Plan


def _is_weight(given: object) -> bool:
    """Dynamo marks a module's buffers. A tensor made in inference mode would not show that it was written to."""
    if not isinstance(given, torch.Tensor) or given.is_inference():
        return False
    return isinstance(given, torch.nn.Parameter) or hasattr(given, "_dynamo_static_input_type")


def _stamp(weight: torch.Tensor) -> tuple[int, int]:
    return weight._version, weight.data_ptr()


def _parameters(weights: list[Any]) -> int:
    return sum(isinstance(weight, torch.nn.Parameter) for _, weight, _ in weights)


class Freezer:
    def __init__(self, plan: Plan) -> None:
        self._thawed = plan
        # The frozen plan, and each of its weights with its place among the inputs and its stamp.
        self._frozen: tuple[Plan, list[tuple[int, torch.Tensor, tuple[int, int]]]] | None = None

    def plan_for(self, inputs: list[Any]) -> Plan:
        if self._frozen is None:
            weights = [(place, given, _stamp(given)) for place, given in enumerate(inputs) if _is_weight(given)]
        else:
            plan, before = self._frozen
            weights = [(place, it, stamp) for place, it, stamp in before if inputs[place] is it and _stamp(it) == stamp]
            if len(weights) == len(before):
                return plan
            # A parameter changes in training, and so do a batch norm's statistics, but their versions do not show it.
            if _parameters(weights) < _parameters(before):
                weights = [(place, it, stamp) for place, it, stamp in weights if isinstance(it, torch.nn.Parameter)]
        plan = self._thawed.frozen([(place, weight) for place, weight, _ in weights])
        self._frozen = plan, weights
        return plan
