"""Source text that a program made in, a kernel out."""

import hashlib
import linecache
import sys
import textwrap
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rutile import language
from rutile.runtime.jit import JITFunction, KernelInterface

_MODULE = "<jit_source>"


def jit_source(text: str) -> KernelInterface[Any]:
    """The kernel that is the last function of `text`, which is run as a module with `triton` and `tl` imported.

    Each of its functions that has no decorator is jitted, so they may call one another.
    """
    import rutile

    if not isinstance(text, str):
        raise TypeError(f"jit_source takes a str, not an object of type {type(text).__name__}")
    text = textwrap.dedent(text.removeprefix("\ufeff").replace("\r\n", "\n"))
    file = f"<jit_source {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    code = compile(text, file, "exec", dont_inherit=True)
    # linecache keeps an entry that has no time.
    linecache.cache.setdefault(file, (len(text), None, [f"{line}\n" for line in text.split("\n")], file))
    # `dataclass` looks a class's module up by its name.
    sys.modules.setdefault(_MODULE, ModuleType(_MODULE))
    scope: dict[str, Any] = {"__name__": _MODULE, "rutile": rutile, "triton": rutile, "tl": language}
    exec(code, scope)
    names = [constant.co_name for constant in code.co_consts if isinstance(constant, CodeType)]
    for name in names:
        if isinstance(scope.get(name), FunctionType):
            scope[name] = JITFunction(scope[name])
    kernels: list[KernelInterface[Any]] = [
        scope[name] for name in names if isinstance(scope.get(name), KernelInterface)
    ]
    if not kernels:
        raise ValueError("the text given to jit_source defines no kernel")
    return kernels[-1]
