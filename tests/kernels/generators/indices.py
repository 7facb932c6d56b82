"""Writes random kernels of integer arithmetic on `arange`, constants and arguments, at the edges of every type.

Compilers fold such code and reason about its ranges, steps and alignment. Each result is stored, and also serves
as an address and as a mask. The kernels take the same arguments as those of `tiles`.
"""

import random

from .tiles import POINTERS, PREAMBLE, SCALARS

WIDTHS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)}
LANES, RESULTS = 256, 6


class IndexKernel:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def source(self):
        lines = [self.pick(["at = tl.arange(0, 256)", "at = tl.arange(0, 4)[:, None] * 64 + tl.arange(0, 64)"])]
        for slot in range(RESULTS):
            dtype, place = self.dtype(), f"{slot * LANES} + at"
            lines += [
                f"x = {self.number(dtype, self.random.randint(1, 4))}",
                f"tl.store(out64 + {place}, x)",
                f"tl.store(out32 + {place}, tl.load(words + {self.offset(dtype)}))",
                f"tl.store(out16 + {place}, tl.load(bytes + at), x {self.comparison()} {self.number(dtype, 0)})",
            ]
        params = ", ".join([*POINTERS, "out16", "out32", "out64", *SCALARS])
        return f"{PREAMBLE}def kernel({params}):\n" + "".join(f"    {line}\n" for line in lines)

    def dtype(self):
        return self.pick([*WIDTHS, *["int32"] * 6, "int64"])

    def comparison(self):
        return self.pick(["<", "<", "<=", ">", ">=", "==", "!="])

    def offset(self, dtype):
        small = ["(x & 1023)" if WIDTHS[dtype] > 8 else "x", "x % 96", "x % 64", "x.to(tl.int16)", "x.to(tl.uint8)"]
        return self.pick([*small, f"(x >> {max(WIDTHS[dtype] - 12, 1)})"])

    def constant(self, dtype):
        bits = WIDTHS[dtype]
        power = 1 << self.pick([0, 1, 2, 3, 4, 5, 6, bits - 2, bits - 1, self.random.randrange(bits)])
        value = self.pick([power, power, power, power - 1, -power, power - 16, power + 3, 3 * power, 0]) % (1 << bits)
        value -= (value >> (bits - 1) << bits) * (dtype[0] != "u")
        return value

    def literal(self, dtype, value):
        return f"tl.full((), {value}, tl.{dtype})"

    def number(self, dtype, depth):
        if depth == 0:
            if self.random.random() < 0.6:
                return self.literal(dtype, self.constant(dtype))
            leaves = [*SCALARS, "at", "at", "tl.program_id(0)", "tl.load(bytes + at)", "tl.load(longs)"]
            return f"{self.pick(leaves)}.to(tl.{dtype})"
        a = self.number(dtype, depth - 1) if depth > 1 else f"at.to(tl.{dtype})"
        b = self.number(dtype, self.pick([0, 0, 0, depth - 1]))
        left, right = self.pick([(a, b), (a, b), (b, a)])
        divisor = self.pick([self.literal(dtype, self.constant(dtype) or 5), f"({b} | 1)", f"even.to(tl.{dtype})"])
        count = self.pick([self.literal(dtype, self.random.randrange(WIDTHS[dtype] + 2)), self.literal(dtype, 2), b])
        other = self.number(self.dtype(), depth - 1) if depth > 1 else "at"
        forms = [f"({left} {operator} {right})" for operator in "+++--**&|^"]
        forms += [f"({a} // {divisor})", f"({a} % {divisor})", f"({a} << {count})", f"({a} >> {count})"] * 2
        forms += [f"(-{a})", f"(~{a})", f"tl.abs({a})", f"tl.minimum({a}, {b})", f"tl.maximum({a}, {b})"]
        forms += [f"({other} + at * 0).to(tl.{dtype})", f"({left} {self.comparison()} {right}).to(tl.{dtype})"] * 2
        forms += [f"tl.where({a} {self.comparison()} {b}, {left}, {self.number(dtype, 0)})"] * 2
        forms += [f"({a} // {divisor} * {divisor} + {a} % {divisor})"]
        return self.pick(forms)
