"""`@jit`: a Python function as a kernel. Binding, specialising and launching happen in Rust."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from types import FunctionType
from typing import Any, Generic, NoReturn, TypeVar, overload

from rutile import _rutile
from rutile import language as tl
from rutile._utils import is_on, type_canonicalisation_dict
from rutile.language._constexpr import ConstexprFunction
from rutile.language.core import constexpr_function
from rutile.runtime import _async_compile
from rutile.runtime._compiled import CompiledKernel, hooks_in_use
from rutile.runtime._foreign import MockTensor, TensorWrapper, reinterpret
from rutile.runtime.source import find_source

__all__ = [
    "ConstexprFunction",
    "JITCallable",
    "JITFunction",
    "KernelInterface",
    "KernelParam",
    "MockTensor",
    "TensorWrapper",
    "constexpr_function",
    "jit",
    "reinterpret",
    "type_canonicalisation_dict",
]

T = TypeVar("T")

Grid = tuple[int, ...] | list[int] | Callable[[dict[str, Any]], tuple[int, ...] | list[int]]

# The tile IR's types, by the names that an annotation may give them.
_ANNOTATED_TYPES = {
    **dict.fromkeys(["bool", "int1", "u1", "i1"], "bool"),
    **dict.fromkeys(["bfloat16", "bf16"], "bf16"),
    "float": "f32",
    **{f"{name}{bits}": f"{name[0]}{bits}" for name in ["int", "i", "uint", "u"] for bits in [8, 16, 32, 64]},
    **{f"{name}{bits}": f"f{bits}" for name in ["float", "fp"] for bits in [16, 32, 64]},
}


class KernelParam:
    """One parameter of a kernel."""

    def __init__(
        self, num: int, param: inspect.Parameter, do_not_specialize: bool, do_not_specialize_on_alignment: bool
    ) -> None:
        self.num = num
        self.name = param.name
        self.default = param.default
        self.has_default = param.default is not param.empty
        self.do_not_specialize = do_not_specialize
        self.do_not_specialize_on_alignment = do_not_specialize_on_alignment
        # An annotation is a class, a dtype or, under `from __future__ import annotations`, its own source text.
        annotation = "" if param.annotation is param.empty else param.annotation
        self.annotation: str = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        self.is_constexpr = "constexpr" in self.annotation
        self.is_const = not self.is_constexpr and "const" in self.annotation
        self._ir_name = _ANNOTATED_TYPES.get(re.sub(r"^[\w.]*\.", "", self.annotation.strip("'\"")))


class KernelInterface(Generic[T]):
    """Whatever is launched as `kernel[grid](*args)`."""

    def run(self, *args: Any, grid: Grid, warmup: bool, **kwargs: Any) -> Any:
        """Launches the kernel, or with `warmup` only compiles it."""
        raise NotImplementedError(f"{type(self).__name__} must define run")

    def warmup(self, *args: Any, grid: Grid, **kwargs: Any) -> Any:
        """Compiles what a launch with these arguments would run. A dtype may stand for a tensor."""
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def __getitem__(self, grid: Grid) -> Callable[..., Any]:
        return partial(self.run, grid=grid, warmup=False)


class JITCallable:
    """A function that kernels may call."""


class JITFunction(JITCallable, KernelInterface[T]):
    """A function in Triton's language. It is compiled at a launch, once for each kind of arguments."""

    def __init__(
        self,
        fn: T,
        version: object = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., object] | None = None,
    ) -> None:
        if not isinstance(fn, FunctionType):
            raise TypeError(f"jit takes a function made by def, not an object of type {type(fn).__name__}")
        self.fn: FunctionType = fn
        self._source = find_source(fn)
        self._src = self._source.text
        self.debug = bool(debug) or is_on("TRITON_DEBUG")
        self.version, self.noinline, self.launch_metadata, self._repr = version, noinline, launch_metadata, repr
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.signature = inspect.signature(fn, follow_wrapped=False)
        general, unaligned = set(self.do_not_specialize), set(self.do_not_specialize_on_alignment)
        self.params = [
            KernelParam(num, param, bool({num, name} & general), bool({num, name} & unaligned))
            for num, (name, param) in enumerate(self.signature.parameters.items())
        ]
        self.arg_names = [param.name for param in self.params]
        self.constexprs = [param.num for param in self.params if param.is_constexpr]
        self.__name__, self.__qualname__ = fn.__name__, fn.__qualname__
        self.__module__, self.__doc__ = fn.__module__, fn.__doc__
        self.module, self.__globals__ = fn.__module__, fn.__globals__
        self.hash, self.starting_line_number = None, fn.__code__.co_firstlineno

    @property
    def src(self) -> str:
        """The text that is compiled."""
        return self._src

    @src.setter
    def src(self, new_src: str) -> None:
        raise AttributeError(f"cannot assign to the `src` of {self.__name__}; call `_unsafe_update_src` with the text")

    def _unsafe_update_src(self, new_src: str) -> None:
        """Replaces the text, for this kernel and those that call it. The parameters must stay as they are."""
        self._src = new_src
        _rutile.forget_compiled()

    @cached_property
    def raw_src(self) -> list[str]:
        """The lines from `starting_line_number` on as they were written, with their decorators and indent."""
        return inspect.getblock(self._source.lines[self.fn.__code__.co_firstlineno - 1 :])

    def get_capture_scope(self) -> dict[str, Any]:
        """What names mean outside the function, for libraries that make a new kernel of its text."""
        return {**self.__globals__, **inspect.getclosurevars(self.fn).nonlocals}

    @property
    def cache_key(self) -> str:
        """A hash of the text, and of the kernels and constants that it names."""
        from rutile.runtime._dependencies import fingerprint

        return fingerprint(self)

    def repr(self, specialization: object) -> str:
        """The name under which a compiled kernel shows in a profiler."""
        return self._repr(specialization) if self._repr else self.__name__

    def parse(self) -> Any:
        """Python's syntax tree of the text, for tools. Rutile itself has no use for it."""
        import ast

        return ast.parse(self._src)

    def is_gluon(self) -> bool:
        return False

    @cached_property
    def _launcher(self) -> _rutile.Launcher:
        for param in self.signature.parameters.values():
            if param.kind in (param.VAR_POSITIONAL, param.VAR_KEYWORD):
                raise TypeError(f"cannot launch {self.__name__}: only a function that a kernel calls may take {param}")
        return _rutile.Launcher(self.params)

    def _specialize(self, code: _rutile.Specialization, is_warmup: bool) -> CompiledKernel | None:
        """What the launcher calls for arguments of a kind that it has not met."""
        if hooks_in_use():
            from rutile.runtime._hooks import specialize

            return specialize(self, code, is_warmup)
        return CompiledKernel(self, code)

    def _translate(self, /, *args: Any, **kwargs: Any) -> CompiledKernel | None:
        """What a launch would run, before any machine code is made."""
        return self._launcher.translate(self, None, *args, **kwargs)

    def run(self, /, *args: Any, grid: Grid, warmup: bool, **kwargs: Any) -> Any:
        for hook in vars(self).get("pre_run_hooks", ()):
            hook(*args, **kwargs)
        if warmup:
            return _async_compile.warm_up(self, grid, args, kwargs)
        if JITFunction._direct_run is None:
            from rutile.runtime._hooks import launch

            return launch(self, grid, args, kwargs)
        return self._launcher.launch(self, grid, *args, **kwargs)

    # Going through `run` costs as much as the rest of a launch, so that is done only if it has been replaced, or if
    # hooks have set this to None: on the kernel for its own, and on the class for those that see every launch.
    _direct_run: object = staticmethod(run)

    def __getitem__(self, grid: Grid) -> Callable[..., CompiledKernel]:
        if getattr(self.run, "__func__", False) is self._direct_run:
            return self._launcher.over(self, grid)
        return super().__getitem__(grid)

    @cached_property
    def pre_run_hooks(self) -> list[Callable[..., object]]:
        self._direct_run = None
        return []

    def add_pre_run_hook(self, hook: Callable[..., object]) -> None:
        """Has `hook` called with the arguments of each launch, before it."""
        self.pre_run_hooks.append(hook)

    @property
    def device_caches(self) -> Any:
        """By a device's index, a tuple that starts with a mapping to the kernels compiled for it."""
        from rutile.runtime._hooks import DeviceCaches

        return DeviceCaches(self._launcher)

    def preload(self, specialization_data: str) -> Any:
        """Compiles what a `jit_cache_hook` was told of, perhaps in another process."""
        from rutile.runtime._hooks import preload

        return preload(self, specialization_data)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.__name__
        raise RuntimeError(f"{name} is a kernel: launch it as {name}[grid](...), or call it from another kernel")

    def __repr__(self) -> str:
        return f"JITFunction({self.__module__}:{self.__qualname__})"

    def __copy__(self) -> "JITFunction[T]":
        """Shares no compiled code, since the text of either may be replaced."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        vars(twin).pop("_launcher", None)
        return twin

    def __deepcopy__(self, memo: object) -> "JITFunction[T]":
        """A kernel is copied as a function is: not at all."""
        return self


# What a launch takes as a constant even where the parameter is not annotated so.
_COMPILE_TIME_CLASSES = (JITFunction, tl.constexpr, tl.dtype)


@overload
def jit(fn: T) -> JITFunction[T]: ...
@overload
def jit(**options: Any) -> Callable[[T], JITFunction[T]]: ...
def jit(fn: Any = None, **options: Any) -> Any:
    """Makes a function a kernel, which runs on CPU tensors and on CUDA tensors.

    `do_not_specialize` names the arguments whose values must not cause another compilation, and
    `do_not_specialize_on_alignment` those for which being a multiple of 16 must not. Assertions are checked only
    in the checker, under `debug`, which a launch may also give, or with `TRITON_DEBUG=1` in the environment.
    """
    return partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)
