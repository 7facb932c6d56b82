"""What a function decorated with `tl.core.builtin` gets as `_semantic`."""

from rutile.language import core

__all__ = ["IncompatibleTypeErrorImpl", "TritonSemantic"]


class IncompatibleTypeErrorImpl(Exception):
    """Never raised: operands that do not fit are a `CompilationError`."""


class TritonSemantic:
    """The operations that Triton's class of this name shares with `tl`."""

    to_tensor = core.to_tensor
    program_id = core.program_id
    num_programs = core.num_programs
    arange = core.arange
    full = core.full
    cast = core.cast
    add = core.add
    sub = core.sub
    mul = core.mul
    minimum = core.minimum
    maximum = core.maximum
    clamp = core.clamp
    where = core.where
    expand_dims = core.expand_dims
    permute = core.permute
    broadcast_impl_value = core.broadcast
    broadcast_impl_shape = core.broadcast_to
    join = core.join
    split = core.split
    gather = core.gather
    debug_barrier = core.debug_barrier
