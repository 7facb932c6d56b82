"""Writes random scalar programs that mean the same as a kernel and as plain Python.

Their variables start as constants and become run-time values through branches, loops, calls and early returns.
"""

import random

VARIABLES = ["a", "b", "c"]


class ScalarProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.lines, self.functions, self.counters = [], [], 0

    def source(self):
        """It defines `main(n)`, and needs `jit` and `static_range` from outside."""
        for name in ("first", "second", "main"):
            self.lines += ["@jit", f"def {name}(n):", f"    a, b, c = {self.pick('01n')}, 2, {self.pick('37n')}"]
            self.lines += ["    flag = False"]
            self.block(1, self.random.randint(2, 5), [*VARIABLES, "n"], may_return=True)
            self.lines += ["    return (a * 31 + b * 7 + c + (100 if flag else 0)) % 1009", ""]
            self.functions.append(name)
        return "\n".join(self.lines)

    def number(self, names, depth=2):
        """Never negative, so that C's division and Python's agree."""
        if depth == 0 or self.random.random() < 0.3:
            return self.pick([*names, *names, "0", "1", "5"])
        a, b = self.number(names, depth - 1), self.number(names, depth - 1)
        forms = [f"({a} {operator} {b}) % 97" for operator in "++*^"] + [f"{a} // ({b} + 1)", f"min({a}, {b})"]
        forms += [f"{a} if {self.condition(names, depth - 1)} else {b}"]
        forms += [f"{function}({a})" for function in self.functions if self.random.random() < 0.3]
        return f"({self.pick(forms)})"

    def condition(self, names, depth=2):
        if depth and self.random.random() < 0.4:
            a, b = self.condition(names, depth - 1), self.condition(names, depth - 1)
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})"])
        a, b = self.number(names, min(depth, 1)), self.number(names, 0)
        return self.pick([f"({a} < {b})", f"({a} >= {b})", f"({a} % 2 == 0)", f"({a} != {b})", "flag"])

    def block(self, depth, count, names, may_return):
        for _ in range(count):
            if depth < 4 and self.random.random() < 0.45:
                self.pick([self.branch, self.branch, self.loop])(depth, names, may_return)
                continue
            first, second = self.random.sample(VARIABLES, 2)
            a, b = self.number(names), self.number(names)
            forms = [f"{first} = {a}", f"{first} ^= {a}", f"{first}, {second} = {second}, {b}", f"{first} = 4"]
            self.emit(depth, self.pick([*forms, f"flag = {self.condition(names)}"]))
        if may_return and depth > 1 and self.random.random() < 0.25:
            self.emit(depth, f"return {self.number(names)}")

    def branch(self, depth, names, may_return):
        headers = [f"if {self.condition(names)}:"] + [f"elif {self.condition(names)}:"] * self.pick([0, 0, 1])
        for header in headers + ["else:"] * self.pick([0, 1]):
            self.emit(depth, header)
            self.block(depth + 1, self.pick([1, 1, 2]), names, may_return)

    def loop(self, depth, names, may_return):
        self.counters += 1
        counter, bound, kind = f"i{self.counters}", f"{self.number(names, 1)} % 4", self.random.random()
        if kind < 0.25:
            self.emit(depth, f"{counter} = {bound}")
            self.emit(depth, f"while {counter} > 0 and {self.condition(names)}:")
            self.emit(depth + 1, f"{counter} -= 1")
        elif kind < 0.45:
            self.emit(depth, f"for {counter} in static_range({self.pick('0122')}):")
        else:
            bounds = self.pick([bound, "0", "1", "3", f"{bound}, 0, -1", f"1, 6, {bound} + 1"])
            self.emit(depth, f"for {counter} in range({bounds}):")
        self.block(depth + 1, self.pick([1, 2]), [*names, counter], may_return and 0.25 <= kind < 0.45)

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)
