"""Writes the text form of tile IR, working out types and broadcasting."""

from contextlib import contextmanager
from dataclasses import dataclass

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    shape: tuple[int, ...] = ()

    @property
    def type(self):
        return f"{self.dtype}{list(self.shape) or ''}"


class Writer:
    def __init__(self):
        self.params, self.lines, self.count = [], [], 0

    def text(self):
        return 'kernel "test" warps 4 (\n{}\n) {{\n{}\n}}\n'.format("\n".join(self.params), "\n".join(self.lines))

    def fresh(self, dtype, shape=()):
        self.count += 1
        return Value(f"%{self.count}", dtype, tuple(shape))

    def param(self, dtype, facts=""):
        value = self.fresh(dtype)
        self.params.append(f'{value.name} "p{self.count}": {dtype} {facts}')
        return value

    def inst(self, head, operands, results=()):
        names, types = ", ".join(r.name for r in results), ", ".join(r.type for r in results)
        line = f"{head} {', '.join(operand.name for operand in operands)}"
        self.lines.append(f"{names} = {line} : {types}" if results else line)
        return list(results)

    def value(self, head, operands, dtype, shape):
        return self.inst(head, operands, [self.fresh(dtype, shape)])[0]

    def like(self, values):
        return [self.fresh(value.dtype, value.shape) for value in values]

    @contextmanager
    def block(self, params=()):
        """A block of the last instruction. What is put in the list is yielded."""
        listed = ", ".join(f"{param.name}: {param.type}" for param in params)
        self.lines[-1] += f" {{ ({listed})" if params else " {"
        yields = []
        yield yields
        if yields:
            self.inst("yield", yields)
        self.lines.append("}")

    def const(self, number, dtype="i32"):
        return self.value(f"const {float(number) if 'f' in dtype else number}", [], dtype, ())

    def expand(self, a, axis):
        return self.value(
            f"expand_dims {axis}" if a.shape else "splat", [a], a.dtype, (*a.shape[:axis], 1, *a.shape[axis:])
        )

    def broadcast(self, a, shape):
        return a if a.shape == tuple(shape) else self.value("broadcast" if a.shape else "splat", [a], a.dtype, shape)

    def index(self, shape, axis):
        """The index along one axis, with extent 1 along the others."""
        index = self.value("iota", [], "i32", [shape[axis]])
        for other in range(len(shape)):
            index = index if other == axis else self.expand(index, other)
        return index

    def together(self, *values):
        dtype = [value.dtype for value in values if isinstance(value, Value)][-1]
        values = [value if isinstance(value, Value) else self.const(value, dtype) for value in values]
        shape = [max(extents) for extents in zip(*(value.shape for value in values if value.shape), strict=True)]
        return [self.broadcast(value, shape) for value in values]

    def op(self, name, *operands):
        """A lane-wise operation. A Python number takes the type of the last value."""
        operands = self.together(*operands)
        dtype = "bool" if name in COMPARISONS else operands[name == "select"].dtype
        return self.value(name, operands, dtype, operands[0].shape)

    def cast(self, a, dtype):
        return a if a.dtype == dtype else self.value("cast", [a], dtype, a.shape)

    def load(self, *operands):
        operands = self.together(*operands)
        return self.value("load", operands, operands[0].dtype[1:], operands[0].shape)

    def store(self, *operands):
        self.inst("store", self.together(*operands))

    def atomic(self, attributes, *operands):
        operands = self.together(*operands)
        return self.value(f"atomic {attributes}", operands, operands[1].dtype, operands[0].shape)

    def gather(self, source, index, axis):
        return self.value(f"gather {axis}", [source, index], source.dtype, index.shape)

    def fold(self, head, inputs, shape, combine):
        results = self.inst(head, inputs, [self.fresh(value.dtype, shape) for value in inputs])
        left, right = ([self.fresh(value.dtype) for value in inputs] for _ in range(2))
        with self.block(left + right) as yields:
            yields += combine(left, right)
        return results

    def reduce(self, inputs, axis, combine):
        shape = inputs[0].shape
        return self.fold(f"reduce {axis}", inputs, shape[:axis] + shape[axis + 1 :], combine)

    def scan(self, inputs, axis, direction, combine):
        return self.fold(f"scan {axis} {direction}", inputs, inputs[0].shape, combine)
