"""Seeded random kernels whose results are exact, so that every executor must give the same bits.

They mix what the scheduler has to decide on: layouts, masks, aliasing, folds, views and carried tiles.
"""

import math
import random

import torch

from .writer import Writer

EXTENTS = [1, 2, 3, 4, 5, 8, 16, 17, 24, 32, 49, 64, 130, 256]
MOST_LANES = 1200
REGION = 1 << 13
MARGIN = 512
RECORDS = 24
PROGRAMS = 2
DTYPES = {"i32": torch.int32, "i64": torch.int64, "i8": torch.int8, "f32": torch.float32, "bool": torch.bool}


class RandomKernel(Writer):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.choice = self.random.choice
        self.arguments, self.pool, self.accesses, self.recorded = [], [], [], 0
        generator = torch.Generator().manual_seed(seed)

        def buffer(dtype, size):
            self.arguments.append(torch.randint(-9, 10, (PROGRAMS * size,), generator=generator).to(DTYPES[dtype]))
            pointer = self.param(f"*{dtype}", f"storage {len(self.arguments)}")
            return self.op("offset", pointer, self.op("add", self.op("mul", program, size), MARGIN))

        program = self.value("program_id 0", [], "i32", ())
        self.inputs = [buffer(dtype, REGION) for dtype in DTYPES]
        self.shared = buffer(self.choice(["i32", "i32", "i8", "i64", "f32"]), REGION)
        self.out = buffer("i32", RECORDS * MOST_LANES + MARGIN)
        self.shape = self.new_shape()
        self.limits = {extent: self.number(self.random.randint(-1, extent + 1), 0.7) for extent in self.shape}
        self.pool.append(self.op("add", program, self.number(3)))
        self.add_load()
        self.statements(self.random.randint(4, 14), depth=0)
        for value in self.pool[-self.choice([2, 6, 12]) :]:
            self.record(value)

    def chance(self, probability):
        return self.random.random() < probability

    def number(self, value, at_run_time=0.4):
        """A constant, or an argument that only the launch knows."""
        if not self.chance(at_run_time):
            return self.const(value)
        self.arguments.append(value)
        return self.param("i32", "multiple_of 16" if value % 16 == 0 and self.chance(0.5) else "")

    def new_shape(self):
        while True:
            shape = tuple(self.choice(EXTENTS) for _ in range(self.choice([1, 1, 2, 2, 2, 3])))
            shape = shape[:1] * len(shape) if self.chance(0.2) else shape
            if math.prod(shape) <= MOST_LANES:
                return shape

    def pick(self, shape=None):
        """A recent value, one that broadcasts to the shape if that is given."""

        def fits(value):
            same_rank = len(value.shape) == len(shape)
            return not value.shape or (same_rank and all(a in (1, b) for a, b in zip(value.shape, shape, strict=True)))

        candidates = [value for value in self.pool if (value.shape if shape is None else fits(value))]
        return self.choice(candidates[-4:] if self.chance(0.7) else candidates)

    def flat_index(self, shape, order, pitch=1):
        index = self.const(0)
        for axis in order:
            stride = self.number(pitch, 0.15)
            index, pitch = self.op("add", index, self.op("mul", self.index(shape, axis), stride)), pitch * shape[axis]
        return index

    def offsets(self, shape, injective):
        order = list(reversed(range(len(shape))))
        if self.chance(0.3):
            self.random.shuffle(order)
        pitch = self.choice([1, 1, 1, 1, 2, 3, 5])
        index = self.op("add", self.flat_index(shape, order, pitch), self.number(self.choice([0, 0, 1, -3, 16, 64])))
        how = self.choice(["plain"] * 3 + ["reversed"] + ([] if injective else ["div", "rem", "bits", "loaded"] * 2))
        if how == "reversed":
            index = self.op("sub", math.prod(shape) * pitch, index)
        elif how in ("div", "rem"):
            index = self.op(how, index, self.number(self.choice([1, 7, 16, 32, 49, 100, -32])))
        elif how == "bits":
            index = self.op(*self.choice([("and", index, 31), ("shr", index, 5), ("and", index, 7)]))
        elif how == "loaded":
            index = self.op("add", self.op("and", self.pick(shape), 255), index)
        return self.cast(index, self.choice(["i32", "i32", "i64"]))

    def mask(self, shape):
        terms = []
        for axis, extent in enumerate(shape):
            if self.chance(0.65):
                limit = self.limits.get(extent) or self.number(self.random.randint(0, extent))
                dtype = self.choice(["i32"] * 4 + ["i64", "u32"])
                index = self.index(shape, axis)
                if self.chance(0.15):
                    index = self.op(
                        "add", self.op("mul", index, self.choice([1, 3])), self.number(self.choice([-5, 2**31 - 20]))
                    )
                terms.append(
                    self.op(self.choice(["lt"] * 5 + ["le", "ge"]), self.cast(index, dtype), self.cast(limit, dtype))
                )
        if self.chance(0.15):
            terms.append(self.op("gt", self.pick(shape), 0))
        while len(terms) > 1:
            terms.append(self.op(self.choice(["and"] * 5 + ["or"]), terms.pop(), terms.pop()))
        return terms

    def access(self, shape, base, injective):
        """A pointer and perhaps a mask: often the very same as before."""
        same = [access for key, access in self.accesses if key == (shape, base)]
        if same and self.chance(0.6):
            return self.choice(same)
        access = [self.op("offset", base, self.offsets(shape, injective)), *self.mask(shape)]
        if injective:
            self.accesses.append(((shape, base), access))
        return access

    def add_load(self):
        shape = self.shape if self.chance(0.6) or len(self.pool) < 2 else self.pick().shape
        if self.chance(0.2):
            shape = tuple(self.choice([1, extent]) for extent in shape)
        base = self.shared if self.chance(0.45) else self.choice(self.inputs)
        operands = self.access(shape, base, injective=self.chance(0.6))
        if len(operands) == 2 and self.chance(0.6):
            operands = [*operands, self.narrowed(self.pick(shape) if self.chance(0.3) else self.const(5), base)]
        self.pool.append(self.cast(self.load(*operands), "i32"))

    def narrowed(self, value, pointer):
        return self.cast(self.op("and", value, 0xFFFF), pointer.dtype[1:])

    def add_scalar_access(self):
        pointer = self.op("offset", self.shared, self.number(self.random.randint(0, 4)))
        mask = [self.op("gt", self.pick(()), 0)] if self.chance(0.4) else []
        if self.chance(0.5):
            self.store(pointer, self.narrowed(self.pick(()), pointer), *mask)
        else:
            self.pool.append(self.cast(self.load(pointer, *mask), "i32"))

    def add_store(self):
        value = self.pick()
        pointer, *mask = self.access(value.shape, self.shared, injective=True)
        self.store(pointer, self.narrowed(value, pointer), *mask)

    def record(self, value):
        if self.recorded < RECORDS:
            order = reversed(range(len(value.shape)))
            index = self.op("add", self.flat_index(value.shape, order), self.recorded * MOST_LANES)
            self.store(self.op("offset", self.out, index), value, *(self.mask(value.shape) if self.chance(0.4) else []))
            self.recorded += 1

    def add_record(self):
        self.record(self.pick())

    def add_arithmetic(self):
        a = self.pick()
        b, how = self.pick(a.shape), self.choice(["add", "add", "sub", "mul", "xor", "max", "dear", "where"])
        if how == "dear":
            result = self.op("add", self.op("div", a, self.op("or", b, 1)), a)
        elif how == "where":
            result = self.op("select", *(self.mask(a.shape) or [self.op("lt", a, b)]), a, self.choice([b, 0]))
        else:
            result = self.op(how, a, b)
        self.pool.append(result)

    def simple_fold(self, a, fold):
        name = self.choice(["add", "add", "max", "min", "mul", "xor", "or", "and"])
        dtype = self.choice(["i32", "i64", "i8", *(["f32", "f64"] if name in ("add", "max", "min") else [])])
        a = self.cast(self.op("and", a, 255) if "f" in dtype else a, dtype)
        return [self.cast(fold([a], lambda left, right: [self.op(name, left[0], right[0])])[0], "i32")]

    def add_reduce(self, a=None):
        a = a or self.pick()
        axis, bias = self.random.randrange(len(a.shape)), self.pick(())

        def greatest_and_count(left, right):
            return [self.op("max", left[0], right[0]), self.op("add", self.op("add", left[1], right[1]), bias)]

        if self.chance(0.3):
            results = self.reduce([a, self.broadcast(self.pick(a.shape), a.shape)], axis, greatest_and_count)
        else:
            results = self.simple_fold(a, lambda inputs, combine: self.reduce(inputs, axis, combine))
        for result in results:
            self.pool.append(self.expand(result, axis) if result.shape and self.chance(0.7) else result)
        if self.chance(0.5):
            self.pool.append(self.op("sub", a, self.expand(results[0], axis)))

    def add_masked_reduce(self):
        """Most of the row is masked off, and counts as `other`."""
        index = self.index(self.shape, len(self.shape) - 1)
        mask = self.op("lt", index, self.number(self.random.randint(0, self.shape[-1] // 2)))
        pointer = self.op("offset", self.inputs[0], self.flat_index(self.shape, reversed(range(len(self.shape)))))
        self.pool.append(self.load(pointer, mask, self.number(self.choice([-20, 3, 20]))))
        self.add_reduce(self.pool[-1])
        self.record(self.pool[-1])

    def add_scan(self):
        a = self.pick()
        axis, direction = self.random.randrange(len(a.shape)), self.choice(["forward", "reverse"])

        def compose(left, right):
            return [self.op("mul", left[0], right[0]), self.op("add", self.op("mul", left[1], right[0]), right[1])]

        if self.chance(0.5):
            inputs = [self.op("or", a, 1), self.broadcast(self.pick(a.shape), a.shape)]
            self.pool += self.scan(inputs, axis, direction, compose)
        else:
            self.pool += self.simple_fold(a, lambda inputs, combine: self.scan(inputs, axis, direction, combine))

    def add_view(self):
        a = self.pick()
        if self.chance(0.5):
            order = self.random.sample(range(len(a.shape)), len(a.shape))
            head, shape = f"permute {' '.join(map(str, order))}", [a.shape[axis] for axis in order]
        else:
            lanes = math.prod(a.shape)
            first = self.choice([divisor for divisor in range(1, lanes + 1) if lanes % divisor == 0])
            head, shape = "reshape", self.choice([[lanes], [first, lanes // first], a.shape[::-1]])
        self.pool.append(self.value(head, [a], "i32", shape))

    def add_move(self):
        """Cuts, joins or picks along an axis."""
        a = self.pick()
        axis, how = self.random.randrange(len(a.shape)), self.choice(["slice", "concat", "gather", "gather"])
        extent = a.shape[axis]

        def resized(count):
            return (*a.shape[:axis], count, *a.shape[axis + 1 :])

        a = self.cast(a, self.choice(["i32"] * 4 + ["i64", "i8", "bool"]))
        start = self.random.randrange(extent)
        count = self.choice([1, extent - start, self.random.randint(1, extent - start)])
        result = self.value(f"slice {axis} {start}", [a], a.dtype, resized(count))
        if how == "concat" and math.prod(a.shape) * 2 <= MOST_LANES:
            other = self.choice([result, self.cast(self.broadcast(self.pick(a.shape), a.shape), a.dtype)])
            parts = self.random.sample([a, other], 2)
            result = self.value(f"concat {axis}", parts, a.dtype, resized(extent + other.shape[axis]))
        elif how == "gather":
            shape = resized(self.choice([extent, extent, count]))
            index = self.index(shape, axis)
            choices = [self.op("sub", extent - 1, index), self.op("rem", self.op("and", self.pick(shape), 511), extent)]
            if extent.bit_count() == 1:
                choices += [self.op("xor", index, start)] * 3
            result = self.gather(a, self.broadcast(self.choice(choices), shape), axis)
        self.pool.append(self.cast(result, "i32"))

    def add_histogram(self):
        a = self.pick()
        flat = self.value("reshape", [a], "i32", [math.prod(a.shape)])
        self.pool.append(self.value("histogram", [flat], "i32", [self.choice(EXTENTS)]))

    def add_atomic(self):
        """Lanes may share an address only where their order cannot show."""
        if self.shared.dtype == "*i8":
            return
        value, is_used = self.pick(), self.chance(0.5)
        ops = ["min", "max", *["add", "and", "or", "xor"] * (self.shared.dtype != "*f32")]
        op = self.choice(ops + ["add", "exchange", "compare_exchange"] * is_used)
        pointer, *mask = self.access(value.shape, self.shared, injective=is_used or self.chance(0.5))
        expected = [self.narrowed(self.pick(value.shape), pointer)] * (op == "compare_exchange")
        ordering = f"{self.choice(['relaxed', 'relaxed', 'acq_rel', 'acquire'])} {self.choice(['gpu', 'sys'])}"
        found = self.atomic(f"{op} {ordering}", pointer, self.narrowed(value, pointer), *expected, *mask)
        self.pool += [self.cast(found, "i32")] * is_used

    def statements(self, count, depth):
        actions = [self.add_load] * 4 + [self.add_arithmetic] * 5 + [self.add_store, self.add_reduce] * 2
        actions += [self.add_scan, self.add_view, self.add_record, self.add_scalar_access, self.add_masked_reduce]
        actions += [self.add_move] * 3 + [self.add_atomic] * 2 + [self.add_histogram]
        actions += [lambda: self.add_control(depth + 1)] * (2 - depth)
        for _ in range(count):
            self.choice(actions)()

    def body(self, params, like, depth):
        """Some statements in a scope of their own, and values of the given shapes to yield."""
        pool, accesses = list(self.pool), list(self.accesses)
        self.pool += params
        self.statements(self.random.randint(1, 5), depth)
        yields = [self.broadcast(self.pick(value.shape), value.shape) for value in like]
        yields = [self.op("add", value, self.pick(value.shape)) if self.chance(0.5) else value for value in yields]
        for index, value in enumerate(params):
            if (
                len(value.shape) == 2
                and value.shape == value.shape[::-1]
                and yields[index % len(yields)].shape == value.shape
            ):
                turned = self.value("permute 1 0", [value], "i32", value.shape)
                yields[index % len(yields)] = self.op("add", yields[index % len(yields)], turned)
        self.record(self.pool[-1])
        self.pool, self.accesses = pool, accesses
        return yields

    def add_control(self, depth):
        initial = [self.choice(self.pool[-5:]) for _ in range(self.random.randint(1, 3))]
        how = self.choice(["if", "for", "for", "while"])
        if how == "if":
            results = self.inst(
                "if", [self.op("gt", self.pick(()), self.number(self.choice([0, 3])))], self.like(initial)
            )
            for _ in range(2):
                with self.block() as yields:
                    yields += self.body([], initial, depth)
        elif how == "for":
            results = self.add_for(initial, depth)
        else:
            initial.append(self.number(self.random.randint(0, 3)))
            results = self.inst("while", initial, self.like(initial))
            with self.block(carried := self.like(initial)) as yields:
                yields.append(self.op("gt", carried[-1], 0))
            with self.block(carried := self.like(initial)) as yields:
                yields += [*self.body(carried, initial[:-1], depth), self.op("sub", carried[-1], 1)]
        self.pool += results

    def add_for(self, initial, depth):
        """A loop that also carries a pointer, which it loads through and moves."""
        base = self.choice([self.shared, *self.inputs])
        pointer, *mask = self.access(self.shape, base, injective=True)
        limits = [self.number(limit) for limit in self.choice([(0, 3, 1), (5, 0, -2), (2, 2, 1), (0, 33, 16)])]
        results = self.inst("for", [*limits, *initial, pointer], self.like([*initial, pointer]))
        with self.block(params := self.like([limits[0], *initial, pointer])) as yields:
            loaded = self.cast(self.load(params[-1], *mask), "i32")
            yields += self.body([*params[:-1], loaded], initial, depth)
            step = self.number(7) if self.chance(0.8) else self.op("and", loaded, 3)
            yields.append(self.op("offset", params[-1], step))
        return [self.cast(self.load(results[-1], *mask), "i32"), *results[:-1]]
