"""PyTorch's symbolic integers to the graph compiler's sizes."""

from functools import reduce

import sympy
import torch
from torch.utils._sympy import functions

from rutile._rutile import Graph, Size
from rutile.torch import versions

_LEAST, _GREATEST = -(2**63), 2**63 - 1
# What heuristics take for a size that depends on data.
_UNKNOWN_HINT = 1024

_FOLDS = {
    sympy.Add: Size.plus,
    sympy.Mul: Size.times,
    sympy.Mod: Size.modulo,
    sympy.Min: Size.lesser,
    sympy.Max: Size.greater,
    functions.FloorDiv: Size.floor_div,
    functions.CleanDiv: Size.floor_div,
    functions.Mod: Size.modulo,
    functions.PythonMod: Size.modulo,
    functions.Min: Size.lesser,
    functions.Max: Size.greater,
}


class Sizes:
    """The expressions that a plan can evaluate at the point that the import has reached."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[sympy.Expr, Size] = {}
        self.symbols = 0

    def find(self, number: int | torch.SymInt) -> Size | int | None:
        return number if isinstance(number, int) else self._convert(number.node.expr)

    def define(self, number: int | torch.SymInt, least: int = _LEAST) -> Size | int:
        """The size of a number that a run will see. One that it cannot work out becomes a symbol, read from there."""
        if (size := self.find(number)) is not None:
            return size
        assert isinstance(number, torch.SymInt)
        expression, greatest, hint = number.node.expr, _GREATEST, _UNKNOWN_HINT
        # What is known of data holds only once its assertion has run, which may be after a kernel has used it.
        if all(map(versions.is_backed, expression.free_symbols)):
            bounds = number.node.shape_env.bound_sympy(expression)
            least, greatest = int(max(least, bounds.lower)), int(min(greatest, bounds.upper))
            hint = hint if number.node.hint is None else number.node.hint
        self.symbols += 1
        self._known[expression] = self._graph.symbol(least, greatest, hint)
        return self._known[expression]

    def _convert(self, expression: sympy.Expr) -> Size | None:
        if expression not in self._known and (size := self._build(expression)) is not None:
            self._known[expression] = size
        return self._known.get(expression)

    def _build(self, expression: sympy.Expr) -> Size | None:
        if expression.is_Integer:
            return Size(int(expression)) if _LEAST <= expression <= _GREATEST else None
        fold, terms = _FOLDS.get(type(expression)), expression.args
        if isinstance(expression, sympy.Pow | functions.PowByNatural) and terms[1].is_Integer and 0 < terms[1] < 64:
            fold, terms = Size.times, [terms[0]] * int(terms[1])
        if fold is None:
            return None
        operands = [size for size in map(self._convert, terms) if size is not None]
        return reduce(fold, operands) if len(operands) == len(terms) else None
