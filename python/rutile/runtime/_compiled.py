"""What a launch returns: a kernel for one kind of arguments, with its code as text and a launch of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from rutile import _rutile
from rutile._stand_in import TRITON_VERSION
from rutile._utils import get_iterable_path, is_on
from rutile.runtime import _signatures

if TYPE_CHECKING:
    from rutile.backends.compiler import GPUTarget
    from rutile.compiler import ASTSource, LazyDict
    from rutile.runtime.jit import JITFunction

translating: ContextVar[_rutile.Specialization | None] = ContextVar("translating", default=None)
"""What the front end is at work on."""

# Programs divide by a kernel's registers and shared memory, so neither is ever reported as 0.
_REGISTERS_ON_CPU = 32


def hooks_in_use() -> bool:
    """There are none until `knobs` has been imported."""
    return "rutile.knobs" in sys.modules


class CompiledKernel:
    """Making one runs the front end. Machine code is made when something first needs it."""

    # Triton's launcher takes these, and Rutile's has no use for them.
    function = module = packed_metadata = None

    def __init__(self, fn: JITFunction[Any], code: _rutile.Specialization) -> None:
        self._fn, self._code = fn, code
        num_warps, num_stages, fuses, debug = code.options
        self._options = {
            "num_warps": num_warps,
            "num_stages": num_stages,
            "enable_fp_fusion": is_on("TRITON_DEFAULT_FP_FUSION", True) if fuses is None else fuses,
            "debug": debug or fn.debug or (hooks_in_use() and vars(sys.modules["rutile.knobs"].runtime).get("debug")),
        }
        self.name = fn.repr(self._by_name()) if fn._repr else fn.__name__
        token = translating.set(code)
        try:
            code.translate(fn, self.name, bool(self._options["enable_fp_fusion"]), bool(self._options["debug"]))
        finally:
            translating.reset(token)
        # What `kernel[grid]` tries in turn, before code that suits any arguments.
        self._forms = [code]

    def _by_name(self) -> SimpleNamespace:
        named = dict(zip(self._fn.arg_names, self._code.arguments, strict=True))
        signature = {name: _signatures.spell(each) for name, each in named.items()}
        constants = {name: each[1] for name, each in named.items() if each[0] == "constant"}
        constants |= {name: 1 for name, each in named.items() if each[0] == "number" and each[3]}
        return SimpleNamespace(signature=signature, constants=constants)

    @cached_property
    def src(self) -> ASTSource:
        from rutile.compiler import ASTSource

        arguments = self._code.arguments
        signature = self._by_name().signature
        return ASTSource(self._fn, signature, _signatures.constants(arguments), _signatures.attributes(arguments))

    @cached_property
    def _target(self) -> GPUTarget:
        from rutile.backends.compiler import GPUTarget

        return GPUTarget(*self._code.target)

    @cached_property
    def hash(self) -> str:
        import hashlib

        return hashlib.sha256(f"{_rutile.BUILD} {self._target} {self._code.tile_ir()}".encode()).hexdigest()

    @cached_property
    def asm(self) -> Mapping[str, Any]:
        """The tile IR under `ttir`, and the target's code under `ptx` or `llir`.

        `cubin` and `sass` are made on request, with NVIDIA's tools, and so are AMD's `amdgcn` and `hsaco`.
        """
        from rutile.compiler._listings import AmdListings, Listings

        if self._target.backend == "hip":
            return AmdListings(self._code.tile_ir(), self._code.assembly()[1], str(self._target.arch))
        return Listings([("ttir", self._code.tile_ir()), self._code.assembly()])

    @property
    def kernel(self) -> bytes:
        """The machine code for a GPU."""
        binary: bytes = self.asm["hsaco" if self._target.backend == "hip" else "cubin"]
        return binary

    @cached_property
    def metadata(self) -> Any:
        """A named tuple with the options, `name`, `hash`, `target` and the bytes of `shared` memory."""
        from collections import namedtuple

        target = self._target
        fields = self._options | {
            "name": self.name,
            "hash": self.hash,
            "target": target,
            "backend_name": target.backend,
            "arch": f"sm{target.arch}" if target.backend == "cuda" else target.arch,
            "warp_size": target.warp_size,
            "debug": bool(self._options["debug"]),
            "shared": max(1, self._code.shared_bytes()),
            "num_ctas": 1,
            "cluster_dims": (1, 1, 1),
            "maxnreg": None,
            "global_scratch_size": 0,
            "global_scratch_align": 1,
            "profile_scratch_size": 0,
            "profile_scratch_align": 1,
            "tmem_size": 0,
            "launch_cooperative_grid": False,
            "launch_pdl": False,
            "triton_version": TRITON_VERSION,
        }
        return namedtuple("KernelMetadata", fields)(**fields)  # type: ignore[operator, unused-ignore]

    @cached_property
    def _registers(self) -> tuple[int, int]:
        from rutile.compiler._listings import amd_registers, registers
        from rutile.runtime.driver import driver

        if self._code.gpu is not None:
            return self._code.registers(self._code.gpu)
        if self._target.backend == "hip":
            return amd_registers(self.asm["amdgcn"])
        if self._target.backend != "cuda":
            return _REGISTERS_ON_CPU, 0
        if self._target == driver.active.get_current_target():
            return self._code.registers(driver.active.get_current_device())
        return registers(self.asm["ptx"])

    @property
    def n_regs(self) -> int:
        """The registers of one thread. For a GPU that is not here, that takes `ptxas`."""
        return self._registers[0]

    @property
    def n_spills(self) -> int:
        """The 32-bit words that one thread keeps in local memory."""
        return self._registers[1] // 4

    def _init_handles(self) -> None:
        self._code.build()

    def _accesses(self) -> list[tuple[_signatures.Path, bool, bool]]:
        """For each pointer and descriptor, its place in the arguments, and whether it may be read and written."""
        found, accesses = [], iter(self._code.accesses())
        for path, leaf in self._leaves:
            own = [next(accesses) for _ in (leaf[1] if leaf[0] == "descriptor" else [leaf])]
            if leaf[0] != "number":
                found.append((path, *own[0]))
        return found

    @cached_property
    def _leaves(self) -> list[tuple[_signatures.Path, _signatures.Description]]:
        return [(path, leaf) for path, leaf in _signatures.leaves(self._code.arguments) if leaf[0] != "constant"]

    def _with_constants(self, args: Sequence[Any]) -> Sequence[Any]:
        """Triton 3.6 takes an argument for every parameter, and older versions none for a constant."""
        described = self._code.arguments
        if len(args) == len(described):
            return args
        for left_out in ([each[0] == "constant" for each in described], [p.is_constexpr for p in self._fn.params]):
            if len(args) == left_out.count(False):
                given = iter(args)
                return [each[1] if out else next(given) for each, out in zip(described, left_out, strict=True)]
        expected = f"expected {len(described)} arguments, or one for each parameter that is no constant"
        raise TypeError(f"cannot launch {self.name}: {expected}, and got {len(args)}")

    def _values(self, args: Sequence[Any]) -> list[Any]:
        """One for each parameter of the tile IR."""
        values = []
        for path, leaf in self._leaves:
            value = args[path[0]] if len(path) == 1 else get_iterable_path(args, path)
            if leaf[0] != "descriptor":
                values.append(0 if value is None and leaf[0] == "pointer" else value)
                continue
            if [list(getattr(value, "block_shape", ())), getattr(value, "padding", None)] != [leaf[2], leaf[3]]:
                expected = f"a descriptor with the block shape {leaf[2]} and the padding {leaf[3]!r}"
                raise ValueError(f"cannot launch {self.name}: `{self._fn.arg_names[path[0]]}` must be {expected}")
            _rutile.check_descriptor(value, leaf[1][0][1], value.base.data_ptr())
            values += [value.base, *value.shape, *value.strides[:-1]]
        return values

    def _sibling(self, arguments: tuple[_signatures.Description, ...]) -> _rutile.Specialization:
        """The kernel as it is now, for other arguments."""
        backend, arch, _ = self._code.target
        return CompiledKernel(self._fn, _rutile.Specialization(arguments, self._options, backend, arch))._code

    @cached_property
    def _general(self) -> _rutile.Specialization:
        if self._sibling(self._code.arguments).tile_ir() != self._code.tile_ir():
            raise RuntimeError(
                f"cannot launch {self.name}: it was compiled for arguments that are aligned, apart or 1 where these "
                "are not, and its source or globals have changed since"
            )
        return self._sibling(_signatures.unspecialized(self._code.arguments))

    def _try_forms(self, grid: Sequence[int], args: Sequence[Any], stream: int | None) -> None:
        values = self._values(args)
        for form in self._forms:
            if form.try_launch(grid, values, stream):
                return
        self._general.try_launch(grid, values, stream)

    def _launch(self, grid: Sequence[int], *args: Any, stream: int | None = None) -> None:
        given = self._with_constants(args)
        if type(self._fn)._direct_run is not None:
            return self._try_forms(grid, given, stream)
        from rutile.runtime._hooks import announced

        with announced(self, grid, stream, given):
            self._try_forms(grid, given, stream)

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        """Launches with positional arguments, of which constants are ignored or left out, and an optional `stream`.

        Arguments that lack the alignment that the kernel was compiled for, or that overlap, get code that suits them.
        """
        return partial(self._launch, grid)

    def run(self, x: int, y: int, z: int, stream: int | None, *rest: Any) -> None:
        """Triton's lowest launch. Five handles and hooks, which are ignored, come before the kernel's arguments."""
        self._launch((x, y, z), *rest[5:], stream=stream)

    def launch_metadata(self, grid: Sequence[int], stream: int | None, *args: Any) -> LazyDict:
        """What a launch's hooks are given."""
        from rutile.compiler import LazyDict

        found = LazyDict({"name": self.name, "function": self.function, "stream": stream})
        if self._fn.launch_metadata:
            named = dict(zip(self._fn.arg_names, args, strict=False))
            found.add(self._fn.launch_metadata, (grid, self.metadata, named))
        return found
