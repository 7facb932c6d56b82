"""Damages a kernel's source or its IR text, and holds the compiler to an answer that blames the text."""

import contextlib
import random
import re

import rutile
import torch
from rutile import _rutile
from rutile._testing import host_executor

from .comparison import GENERATORS, arguments, define

TOKEN = re.compile(r"[%*]?\w+(?:\.\d+)?|\s+|.")
NUMBERS = ["0", "1", "-1", "3", "65", "1048577", "2147483648", "4294967295", "18446744073709551616", "1e400", "0.5"]
STRANGERS = ["None", "True", '"', '"é\\0"', "\\", "\t", "\x0c", "\0", "é", "(", "}", "[]", "()", "*", ":", "=", "\n"]
STATEMENTS = ["return", "return 1", "break", "continue", "pass", "del words", "yield", "global one", "one += 0.5"]


def kind(token):
    return "number" if token[0].isdigit() else "word" if token[0].isalpha() else token[0]


def mutate(text, seed):
    """Most changes swap a token for another of its kind, so that they get past the parser."""
    generator = random.Random(seed)
    pick = generator.choice
    for _ in range(pick([1, 1, 1, 2, 3])):
        how = generator.random()
        parts = text.splitlines(keepends=True) if how < 0.2 else TOKEN.findall(text)
        at = pick([index for index, part in enumerate(parts) if part.strip()])
        part = parts[at]
        if how < 0.2:
            indent = part[: len(part) - len(part.lstrip())]
            parts[at] = pick(["", part * 2, pick(parts), f"{indent}{pick(STATEMENTS)}\n{part}"])
        elif how < 0.3:
            parts[at] = pick(["", part * 2, pick(STRANGERS), part + pick(STRANGERS)])
        else:
            at = pick([index for index, part in enumerate(parts) if part[-1].isalnum()])
            alike = [other for other in parts if kind(other) == kind(parts[at])]
            parts[at] = pick(NUMBERS if kind(parts[at]) == "number" and how < 0.6 else alike)
        text = "".join(parts)
    return text


@contextlib.contextmanager
def blaming_the_text(text, *errors):
    try:
        yield
    except (rutile.CompilationError, rutile.OutOfResources, *errors) as error:
        # The verifier speaks so of any IR, since users write none.
        is_verifier = isinstance(error, ValueError) and "invalid IR" in str(error)
        assert is_verifier or "a bug in Rutile" not in str(error), f"{error}\n{text}"
    except BaseException as error:
        # A panic is no `Exception`.
        raise AssertionError(f"{error!r}\n{text}") from error


def compile_mutants(seed, count, executors):
    """Compiles `count` mutants of one kernel's source, and as many of its IR. None is launched."""
    kernel = define(GENERATORS[seed % len(GENERATORS)](seed).source())["kernel"]
    keywords = arguments("cpu", seed)[1]
    (head, body), ir = kernel.src.split("\n", 1), kernel._translate(**keywords)._code.tile_ir()
    for trial in range(seed * count, (seed + 1) * count):
        with host_executor(executors[trial % len(executors)]):
            kernel._unsafe_update_src(f"{head}\n{mutate(body, trial)}")
            with blaming_the_text(kernel.src):
                kernel._translate(**keywords)._code.build()
            with blaming_the_text(text := mutate(ir, trial), ValueError):
                _rutile.compile_ir(text, torch.device("cpu"))
