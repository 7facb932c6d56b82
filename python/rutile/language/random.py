"""Random numbers."""

from rutile.language._builtin import unsupported

__all__ = [
    "pair_uniform_to_normal",
    "philox",
    "philox_impl",
    "rand",
    "rand4x",
    "randint",
    "randint4x",
    "randn",
    "randn4x",
    "uint_to_uniform_float",
]

pair_uniform_to_normal = unsupported("tl.pair_uniform_to_normal")
philox = unsupported("tl.philox")
philox_impl = unsupported("tl.philox_impl")
rand = unsupported("tl.rand")
rand4x = unsupported("tl.rand4x")
randint = unsupported("tl.randint")
randint4x = unsupported("tl.randint4x")
randn = unsupported("tl.randn")
randn4x = unsupported("tl.randn4x")
uint_to_uniform_float = unsupported("tl.uint_to_uniform_float")
