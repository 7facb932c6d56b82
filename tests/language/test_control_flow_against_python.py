"""Random nests of branches, loops, jumps and returns give what Python gives for the same text."""

import random
import runpy

import pytest
import rutile
import rutile.language as tl
import torch
from rutile._testing import host_executor

VARIABLES = ["a", "b", "c"]


def expression(rng):
    """Its value is small and not negative, so that Python's arithmetic and C's agree."""
    x, y = (rng.choice([*VARIABLES, "n", str(rng.randrange(5))]) for _ in range(2))
    return rng.choice([x, f"({x} * 3 + {y}) % 11", f"min({x}, {y})", f"({x} and {y})", f"({x} if {y} > 2 else 1)"])


def condition(rng):
    x, y = expression(rng), expression(rng)
    return rng.choice([x, f"{x} < {y}", f"not {x} or {y} == 1", f"0 < {x} <= {y}", f"n % {rng.randrange(2, 5)} == 1"])


def block(rng, depth, in_loop):
    def nested(header, in_loop=in_loop):
        return [header, *(f"    {line}" for line in block(rng, depth + 1, in_loop))]

    lines = []
    for _ in range(rng.randrange(1, 4)):
        kind, (x, y) = rng.randrange(9 if depth < 3 else 3), rng.sample(VARIABLES, 2)
        if kind == 0 and in_loop and rng.random() < 0.7:
            lines.append(rng.choice(["break", "continue"]))
        elif kind == 0 and depth > 0:
            lines.append(f"return {expression(rng)} + 20, {x}")
        elif kind == 1:
            lines.append(f"{x}, {y} = {expression(rng)}, {x}")
        elif kind < 3:
            lines.append(f"{x} = {expression(rng)}")
        elif kind < 6:
            lines += nested(f"if {condition(rng)}:")
            lines += nested(f"elif {condition(rng)}:") if kind == 4 else []
            lines += nested("else:") if rng.random() < 0.5 else []
        elif kind == 6:
            bounds = rng.choice(["{} % 4", "{} % 5, 0, -1", "1, 7, {} + 1"]).format(expression(rng))
            lines += nested(f"for {rng.choice([x, '_'])} in range({bounds}):", True)
        elif kind == 7:
            lines += nested(f"for {x} in (1, n, 2):", True)
        else:
            counter = f"left{depth}"
            header, *body = nested(f"while {counter} > 0 and {x} < 9:", True)
            lines += [f"{counter} = 3", header, f"    {counter} -= 1", *body]
    return lines


@rutile.jit
def tabulate(out, FUNCTION: tl.constexpr):
    n = tl.program_id(0)
    first, second = FUNCTION(n, 0, 1, n // 2)
    tl.store(out + n, first * 10000 + second)


@pytest.mark.parametrize("seed", range(4))
def test_random_functions(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "functions.py"
    bodies = ["\n    ".join([*block(rng, 0, False), "return a, b * 30 + c"]) for _ in range(40)]
    path.write_text("".join(f"def f{index}(n, a, b, c):\n    {body}\n" for index, body in enumerate(bodies)))
    functions, out = runpy.run_path(str(path)), torch.zeros(8, dtype=torch.int32)
    for index, body in enumerate(bodies):
        function = functions[f"f{index}"]
        with host_executor("interpreter"):
            tabulate[(8,)](out, rutile.jit(function))
        expected = [first * 10000 + second for first, second in (function(n, 0, 1, n // 2) for n in range(8))]
        assert out.tolist() == expected, body
