"""A kernel and a written signature in, a compiled kernel out."""

from collections.abc import Callable, Mapping
from typing import Any

from rutile import _rutile
from rutile.backends.compiler import BaseBackend, GPUTarget
from rutile.errors import OutOfResources
from rutile.runtime import _signatures
from rutile.runtime._compiled import CompiledKernel
from rutile.runtime._dependencies import fingerprint
from rutile.runtime.driver import driver
from rutile.runtime.jit import JITFunction

__all__ = ["ASTSource", "CompiledKernel", "GPUTarget", "LazyDict", "OutOfResources", "compile", "make_backend"]


class ASTSource:
    """A jitted function with the type of each parameter, such as `*fp32`, `i32` or `constexpr`, and its constants.

    A parameter is known by its name, its index, or a path of indices into tuples. `attrs` may promise a divisor, as in
    `{(0,): [["tt.divisibility", 16]]}`. As in older versions of Triton, the signature may also be one string with a
    type for each parameter that is no constant, and the constants may be called `constants`.
    """

    def __init__(
        self,
        fn: JITFunction[Any],
        signature: Mapping[Any, Any] | str,
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Any, Any] | None = None,
        *,
        constants: Mapping[Any, Any] | None = None,
    ) -> None:
        if not isinstance(fn, JITFunction):
            raise TypeError(f"expected a function under jit, not an object of type {type(fn).__name__}")
        self.fn, self.name = fn, fn.__name__
        self.constants = {self._path(key): value for key, value in (constexprs or constants or {}).items()}
        self.attrs = {self._path(key): value for key, value in (attrs or {}).items()}
        if isinstance(signature, str):
            signature = self._by_position([each.strip() for each in signature.split(",") if each.strip()])
        self.signature = {fn.arg_names[self._path(key)[0]]: spelled for key, spelled in signature.items()}

    def _path(self, key: Any) -> _signatures.Path:
        names = self.fn.arg_names
        path = key if isinstance(key, tuple) else (names.index(key) if key in names else key,)
        if not path or path[0] not in range(len(names)):
            raise ValueError(f"{self.name} has no parameter {key!r}; it has {', '.join(names)}")
        return path

    def _by_position(self, types: list[str]) -> dict[str, str]:
        params = self.fn.params
        annotated = [param for param in params if not param.is_constexpr]
        for takers in (params, annotated, [param for param in annotated if (param.num,) not in self.constants]):
            if len(takers) == len(types):
                return {param.name: spelled for param, spelled in zip(takers, types, strict=True)}
        expected = ", ".join(param.name for param in annotated)
        raise ValueError(f"the signature of {self.name} has {len(types)} types; expected one for each of {expected}")

    def _describe(self) -> tuple[_signatures.Description, ...]:
        described = []
        for param in self.fn.params:
            path, spelled = (param.num,), self.signature.get(param.name)
            defaults = {path: param.default} if param.has_default and spelled in (None, "constexpr") else {}
            try:
                if spelled is None and not param.is_constexpr and path not in defaults | self.constants:
                    raise ValueError("is missing from the signature")
                spelled = "constexpr" if param.is_constexpr and not isinstance(spelled, tuple) else spelled
                described.append(_signatures.parse(spelled, path, defaults | self.constants, self.attrs))
            except ValueError as error:
                raise ValueError(f"cannot compile {self.name}: the parameter `{param.name}` {error}") from None
        return tuple(described)

    def hash(self) -> str:
        return fingerprint((self.fn, repr(self.signature), repr(self.attrs), tuple(self.constants.items())))


def compile(
    src: ASTSource | JITFunction[Any],
    target: GPUTarget | None = None,
    options: Mapping[str, Any] | None = None,
    **older: Any,
) -> CompiledKernel:
    """Compiles for `target`, which need not be here, or else for the active driver's. `options` are a launch's.

    The older form takes the function itself, with `signature`, `constants`, `cc` and the options as keywords.
    """
    if isinstance(src, JITFunction):
        if "signature" not in older:
            raise TypeError(f"compile takes an ASTSource, or a kernel and its `signature`, and got only {src!r}")
        src = ASTSource(src, older.pop("signature"), older.pop("constants", None))
        target = GPUTarget("cuda", older["cc"], 32) if older.get("cc") else target
        older = {name: value for name, value in older.items() if name not in ("cc", "configs", "device", "device_type")}
    if not isinstance(src, ASTSource):
        raise TypeError(f"compile takes an ASTSource, not {src!r}: Rutile does not read Triton's IR or PTX")
    target = target or driver.active.get_current_target()
    if not isinstance(target, GPUTarget):
        raise TypeError(f'the target must be such as GPUTarget("cuda", 90, 32), not {target!r}')
    code = _rutile.Specialization(src._describe(), {**(options or {}), **older}, target.backend, target.arch)
    kernel = CompiledKernel(src.fn, code)
    kernel.src = src
    # The text allows for pointers that overlap. A launch sees whether they do, and code is faster where they do not.
    kernel._forms.insert(0, kernel._sibling(_signatures.apart(code.arguments)))
    # What the back end refuses, it refuses now.
    _ = kernel.asm
    return kernel


def make_backend(target: GPUTarget) -> BaseBackend:
    return BaseBackend(target)


class LazyDict:
    """Entries, some of which are worked out only if a hook asks."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.extras: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def add(self, func: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.extras.append((func, args))

    def get(self) -> dict[str, Any]:
        while self.extras:
            func, args = self.extras.pop(0)
            self.data = self.data | func(*args)
        return self.data
