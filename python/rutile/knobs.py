"""Triton's settings as objects. Each is an environment variable, which assigning to it sets too.

Those that steer Triton's own passes and tools can be read and set, and have no effect. docs/settings.md lists the rest.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rutile import _rutile
from rutile._utils import is_on

propagate_env = True


class Env:
    """Assign `env` to a knob to have it follow the environment again."""


env = Env()


def _set_variable(key: str, value: object) -> None:
    if value is None:
        os.environ.pop(key, None)
    elif isinstance(value, int | str | os.PathLike):
        os.environ[key] = str(int(value) if isinstance(value, bool) else value)


class _Knob:
    def __init__(self, key: str, default: Any = None, changes_code: bool = False) -> None:
        self.key, self._default, self._changes_code = key, default, changes_code

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, group: object, owner: type | None = None) -> Any:
        if group is None:
            return self
        if self._name in vars(group):
            return vars(group)[self._name]
        if isinstance(self._default, bool):
            return is_on(self.key, self._default)
        return os.environ.get(self.key) or (self._default() if callable(self._default) else self._default)

    def __set__(self, group: object, value: object) -> None:
        if isinstance(value, Env):
            return self.__delete__(group)
        vars(group)[self._name] = value
        if propagate_env:
            _set_variable(self.key, value)
        if self._changes_code:
            _rutile.forget_compiled()

    def __delete__(self, group: object) -> None:
        if vars(group).pop(self._name, None) is not None and self._changes_code:
            _rutile.forget_compiled()


class NvidiaTool:
    def __init__(self, path: str) -> None:
        self.path = path

    @functools.cached_property
    def version(self) -> str:
        import subprocess

        return str(re.findall(r"release (\d+\.\d+)", subprocess.check_output([self.path, "--version"], text=True))[0])


class _Tool(_Knob):
    """A program of the CUDA toolkit, which Rutile needs only to show machine code."""

    def __init__(self, program: str, wheel: str) -> None:
        super().__init__(f"TRITON_{program.upper()}_PATH")
        self._program, self._wheel = program, wheel

    def __get__(self, group: object, owner: type | None = None) -> Any:
        import shutil

        if group is None:
            return self
        in_wheels = ["nvidia/cu13/bin", "nvidia/cuda_nvcc/bin", "triton/backends/nvidia/bin"]
        folders = [*os.get_exec_path(), *(os.path.join(site, folder) for folder in in_wheels for site in sys.path)]
        path = super().__get__(group) or shutil.which(self._program, path=os.pathsep.join(folders))
        if not path:
            raise RuntimeError(f"{self._program} was not found: `pip install {self._wheel}`, or set {self.key}")
        return NvidiaTool(path)


class base_knobs:
    @property
    def knob_descriptors(self) -> dict[str, _Knob]:
        return {name: knob for name, knob in vars(type(self)).items() if isinstance(knob, _Knob)}

    @property
    def knobs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.knob_descriptors}

    def copy(self) -> Any:
        return copy.copy(self)

    def reset(self) -> Any:
        for name in self.knob_descriptors:
            delattr(self, name)
        return self

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes at its end what was assigned within it."""
        assigned = dict(vars(self))
        variables = {knob.key: os.environ.get(knob.key) for knob in self.knob_descriptors.values()}
        try:
            yield
        finally:
            for name in [name for name, value in vars(self).items() if assigned.get(name, env) is not value]:
                delattr(self, name)
            vars(self).update(assigned)
            for key, value in variables.items():
                _set_variable(key, value)


def _watch_launches() -> None:
    from rutile.runtime.jit import JITFunction

    JITFunction._direct_run = None


class HookChain:
    """Hooks that are called in turn. It is false while it has none."""

    def __init__(self, reversed: bool = False, _sees_launches: bool = False) -> None:
        self.calls: list[Callable[..., object]] = []
        self.reversed, self._sees_launches = reversed, _sees_launches

    def add(self, func: Callable[..., object]) -> None:
        if func not in self.calls:
            self.calls.append(func)
        if self._sees_launches:
            _watch_launches()

    def remove(self, func: Callable[..., object]) -> None:
        self.calls = [call for call in self.calls if call != func]

    def __bool__(self) -> bool:
        return bool(self.calls)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        for call in self.calls[:: -1 if self.reversed else 1]:
            call(*args, **kwargs)


class runtime_knobs(base_knobs):
    interpret = _Knob("TRITON_INTERPRET", False)
    debug = _Knob("TRITON_DEBUG", False, changes_code=True)
    override_arch = _Knob("TRITON_OVERRIDE_ARCH")
    launch_enter_hook: Any = HookChain(_sees_launches=True)
    launch_exit_hook: Any = HookChain(reversed=True, _sees_launches=True)
    kernel_load_start_hook: Any = HookChain()
    kernel_load_end_hook: Any = HookChain(reversed=True)
    jit_cache_hook: Any = None
    jit_post_compile_hook: Any = None
    add_stages_inspection_hook: Any = None

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in ("launch_enter_hook", "launch_exit_hook") and value is not None:
            _watch_launches()


class cache_knobs(base_knobs):
    home_dir = _Knob("TRITON_HOME", lambda: os.path.expanduser("~"))
    dir = _Knob("TRITON_CACHE_DIR", lambda: cache.get_triton_dir("cache"))
    dump_dir = _Knob("TRITON_DUMP_DIR", lambda: cache.get_triton_dir("dump"))
    override_dir = _Knob("TRITON_OVERRIDE_DIR", lambda: cache.get_triton_dir("override"))
    manager_class = _Knob("TRITON_CACHE_MANAGER")
    remote_manager_class = _Knob("TRITON_REMOTE_CACHE_BACKEND")

    def get_triton_dir(self, dirname: str) -> str:
        return os.path.join(self.home_dir, ".triton", dirname)


class language_knobs(base_knobs):
    fp32_default = _Knob("TRITON_F32_DEFAULT", changes_code=True)
    default_fp_fusion = _Knob("TRITON_DEFAULT_FP_FUSION", True, changes_code=True)


class autotuning_knobs(base_knobs):
    cache = _Knob("TRITON_CACHE_AUTOTUNING", False)
    print = _Knob("TRITON_PRINT_AUTOTUNING", False)


class compilation_knobs(base_knobs):
    always_compile = _Knob("TRITON_ALWAYS_COMPILE", False)
    override = _Knob("TRITON_KERNEL_OVERRIDE", False)
    dump_ir = _Knob("TRITON_KERNEL_DUMP", False)
    store_binary_only = _Knob("TRITON_STORE_BINARY_ONLY", False)
    disable_line_info = _Knob("TRITON_DISABLE_LINE_INFO", False)
    front_end_debugging = _Knob("TRITON_FRONT_END_DEBUGGING", False)
    allow_non_constexpr_globals = _Knob("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", False)
    enable_asan = _Knob("TRITON_ENABLE_ASAN", False)
    instrumentation_mode = _Knob("TRITON_INSTRUMENTATION_MODE", "")
    listener: Any = None


class nvidia_knobs(base_knobs):
    ptxas = _Tool("ptxas", "nvidia-cuda-nvcc")
    nvdisasm = _Tool("nvdisasm", "nvidia-cuda-nvdisasm")
    cuobjdump = _Tool("cuobjdump", "nvidia-cuda-cuobjdump")
    dump_nvptx = _Knob("NVPTX_ENABLE_DUMP", False)
    disable_ptxas_opt = _Knob("DISABLE_PTXAS_OPT", False)
    dump_ptxas_log = _Knob("TRITON_DUMP_PTXAS_LOG", False)
    ptxas_options = _Knob("PTXAS_OPTIONS")
    libdevice_path = _Knob("TRITON_LIBDEVICE_PATH")
    libcuda_path = _Knob("TRITON_LIBCUDA_PATH")


class amd_knobs(base_knobs):
    use_buffer_ops = _Knob("AMDGCN_USE_BUFFER_OPS", True)
    use_async_copy = _Knob("TRITON_HIP_USE_ASYNC_COPY", False)
    libhip_path = _Knob("TRITON_LIBHIP_PATH")


class build_knobs(base_knobs):
    cc = _Knob("CC")
    impl: Any = None


cache: cache_knobs = cache_knobs()
amd, autotuning, build = amd_knobs(), autotuning_knobs(), build_knobs()
compilation, language, nvidia, runtime = compilation_knobs(), language_knobs(), nvidia_knobs(), runtime_knobs()


def refresh_knobs() -> None:
    """Has every kernel compile again, under what the environment now says."""
    _rutile.forget_compiled()
