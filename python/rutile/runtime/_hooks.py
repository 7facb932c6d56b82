"""Tells the hooks in `knobs.runtime` of compiles and launches, and compiles again what they were told of."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from rutile import _rutile, knobs
from rutile import language as tl
from rutile.runtime import _signatures
from rutile.runtime._compiled import CompiledKernel
from rutile.runtime.driver import driver
from rutile.runtime.jit import JITFunction, MockTensor


def _key(code: _rutile.Specialization) -> str:
    return repr((code.arguments, code.options))


def _full_name(fn: JITFunction[Any]) -> str:
    return f"{fn.__module__}.{fn.__qualname__}"


def _to_json(value: object) -> object:
    if isinstance(value, tl.constexpr):
        return {"constexpr": value.value}
    return {"dtype": value.name} if type(value) is tl.dtype else {"opaque": repr(value)}


def _from_json(fields: dict[str, Any]) -> object:
    if "opaque" in fields:
        raise ValueError(f"cannot preload a kernel that was compiled for {fields['opaque']}")
    if "constexpr" in fields:
        return tl.constexpr(fields["constexpr"])
    return tl.dtype(fields["dtype"]) if "dtype" in fields else fields


def _notice(fn: JITFunction[Any], code: _rutile.Specialization, is_warmup: bool) -> dict[str, Any]:
    """The keywords that Triton gives the hooks around a compile."""
    options = dict(zip(("num_warps", "num_stages", "enable_fp_fusion", "debug"), code.options, strict=True))
    signature = dict(zip(fn.arg_names, map(_signatures.spell, code.arguments), strict=True))
    data = {"name": _full_name(fn), "arguments": code.arguments, "options": options}
    details = options | {
        "key": _key(code),
        "signature": signature,
        "constants": _signatures.constants(code.arguments),
        "configs": [_signatures.attributes(code.arguments)],
        "device": code.gpu or 0,
        "enable_fp_fusion": knobs.language.default_fp_fusion if code.options[2] is None else code.options[2],
        "num_ctas": 1,
        "launch_cooperative_grid": False,
        "extern_libs": (),
        "specialization_data": json.dumps(data, default=_to_json),
        "is_warmup": is_warmup,
    }
    return {
        "key": details["key"],
        "repr": f"{fn.__qualname__}{options}{signature}",
        "fn": SimpleNamespace(module=fn.__module__, name=fn.__qualname__, jit_function=fn),
        "compile": details,
        "is_manual_warmup": is_warmup,
        "already_compiled": False,
    }


def specialize(fn: JITFunction[Any], code: _rutile.Specialization, is_warmup: bool) -> CompiledKernel | None:
    hooks = knobs.runtime
    if hooks.jit_cache_hook and hooks.jit_cache_hook(**_notice(fn, code, is_warmup)):
        return None
    kernel = CompiledKernel(fn, code)
    for hook in (hooks.kernel_load_start_hook, hooks.kernel_load_end_hook):
        if hook:
            hook(kernel.module, kernel.function, kernel.name, {}, kernel.hash)
            kernel._init_handles()
    if hooks.jit_post_compile_hook:
        kernel._init_handles()
        hooks.jit_post_compile_hook(**_notice(fn, code, is_warmup))
    return kernel


@contextlib.contextmanager
def announced(kernel: CompiledKernel, grid: Sequence[int], stream: int | None, args: Sequence[Any]) -> Iterator[None]:
    if stream is None:
        stream = 0 if kernel._code.gpu is None else driver.active.get_current_stream(kernel._code.gpu)
    metadata = kernel.launch_metadata(grid, stream, *args)
    if knobs.runtime.launch_enter_hook:
        knobs.runtime.launch_enter_hook(metadata)
    try:
        yield
    finally:
        if knobs.runtime.launch_exit_hook:
            knobs.runtime.launch_exit_hook(metadata)


def launch(fn: JITFunction[Any], grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CompiledKernel | None:
    if not (knobs.runtime.launch_enter_hook or knobs.runtime.launch_exit_hook):
        return fn._launcher.launch(fn, grid, *args, **kwargs)
    named = {param.name: kwargs.get(param.name, param.default) for param in fn.params}
    named.update(zip(fn.arg_names, args, strict=False))
    grid = grid(named) if callable(grid) else grid
    kernel = fn._launcher.translate(fn, grid, *args, **kwargs)
    if kernel is None:
        return None
    kernel._init_handles()
    with announced(kernel, grid, None, list(named.values())):
        return fn._launcher.launch(fn, grid, *args, **kwargs)


class _Misaligned(MockTensor):
    def data_ptr(self) -> int:
        return 8


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _example(description: Sequence[Any]) -> Any:
    """An argument that a launch would describe so."""
    from rutile.tools.tensor_descriptor import TensorDescriptor

    match description:
        case ("pointer", name, divisor, _):
            return MockTensor(name) if divisor > 1 else _Misaligned(name)
        case ("number", name, divisor, is_one):
            least = {"i64": 2**32, "u64": 2**63}.get(name, 0) + (16 if divisor > 1 else 3)
            return True if name == "bool" else 0.0 if "f" in name else 1 if is_one else least
        case ("tuple", items, _):
            return tuple(map(_example, items))
        case ("descriptor", (base, *scalars), block, padding):
            shape, strides = list(map(_example, scalars[: len(block)])), [16] * (len(block) - 1) + [1]
            return TensorDescriptor(_example(base), shape, strides, block, padding)
    return _frozen(description[1])


def preload(fn: JITFunction[Any], specialization_data: str) -> Any:
    data = json.loads(specialization_data, object_hook=_from_json)
    if data["name"] != _full_name(fn):
        raise RuntimeError(f"Specialization data is for {data['name']}, and this kernel is {_full_name(fn)}")
    return fn.warmup(*map(_example, data["arguments"]), grid=(1,), **data["options"])


class _Kernels(dict[str, CompiledKernel]):
    """A copy, but for `clear`."""

    def __init__(self, launcher: _rutile.Launcher, index: int) -> None:
        super().__init__((_key(each._code), each) for each in launcher.kernels() if (each._code.gpu or 0) == index)
        self._launcher = launcher

    def clear(self) -> None:
        super().clear()
        self._launcher.forget()


class DeviceCaches(dict[int, tuple[_Kernels, None, None, None, None]]):
    """What programs look at to count a kernel's compiles, or clear to force another."""

    def __init__(self, launcher: _rutile.Launcher) -> None:
        self._launcher = launcher
        super().__init__({index: self[index] for index in {each._code.gpu or 0 for each in launcher.kernels()}})

    def __missing__(self, index: object) -> tuple[_Kernels, None, None, None, None]:
        return _Kernels(self._launcher, index if isinstance(index, int) else 0), None, None, None, None

    def clear(self) -> None:
        super().clear()
        self._launcher.forget()
