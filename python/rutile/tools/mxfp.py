"""The number formats of OCP Microscaling, on the host: 4-bit elements and 8-bit scales, each held in a `uint8`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

__all__ = ["MXFP4Tensor", "MXScaleTensor"]

_E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_BIAS, _NAN = 127, 255


class _Encoded:
    def __init__(self, data: torch.Tensor | None = None, size: Any = None, device: Any = None) -> None:
        """Encodes the floats in `data`, or notes a `size` for `random`."""
        if data is None and size is None:
            raise ValueError("expected data or a size")
        self.device = device if data is None else data.device
        if data is None:
            self.size = size if isinstance(size, tuple) else (size,)
        else:
            self.size, self.data = tuple(data.shape), self._from_float(data).to(torch.uint8)

    def _from_float(self, values: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def _fill(self, first: int, last: int) -> None:
        self.data = torch.randint(first, last + 1, self.size, dtype=torch.uint8, device=self.device)

    def _decoded(self, table: Sequence[float], dtype: torch.dtype) -> torch.Tensor:
        return torch.tensor(table, dtype=dtype, device=self.data.device)[self.data.long()]


class MXFP4Tensor(_Encoded):
    """E2M1: a sign, two bits of exponent and one of mantissa."""

    def _from_float(self, values: torch.Tensor) -> torch.Tensor:
        """Rounds to nearest, ties to even. What is too great, or no number, becomes the greatest."""
        size, code = values.abs().nan_to_num(_E2M1[-1]), torch.zeros_like(values, dtype=torch.uint8)
        for upper in range(1, len(_E2M1)):
            middle = (_E2M1[upper - 1] + _E2M1[upper]) / 2
            code += size > middle if upper % 2 else size >= middle
        return code + 8 * values.signbit()

    def random(self) -> MXFP4Tensor:
        self._fill(0, 15)
        return self

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        return self._decoded([*_E2M1, *(-value for value in _E2M1)], dtype)

    def to_packed_tensor(self, dim: int) -> torch.Tensor:
        """Two neighbours along `dim` in each byte, the first in the low bits."""
        last = self.data.movedim(dim, -1)
        last = torch.nn.functional.pad(last, (0, last.shape[-1] % 2))
        return (last[..., 0::2] | last[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(
        self, packed_tensor: torch.Tensor, dim: int, original_shape: Sequence[int]
    ) -> torch.Tensor:
        last = packed_tensor.to(torch.uint8).movedim(dim, -1)
        pairs = torch.stack([last & 15, last >> 4], -1).flatten(-2)
        return pairs[..., : original_shape[dim]].movedim(-1, dim).contiguous()


class MXScaleTensor(_Encoded):
    """E8M0: a power of two, or no number."""

    def _from_float(self, values: torch.Tensor) -> torch.Tensor:
        """Rounds down. What is not positive and finite becomes no number."""
        exponent = torch.frexp(values).exponent - 1
        return torch.where(values.isfinite() & (values > 0), (exponent + _BIAS).clamp(0, _NAN - 1), _NAN)

    def random(self, low: float | None = None, high: float | None = None) -> MXScaleTensor:
        """Powers of two from about `low` to about `high`."""
        first = 0 if low is None else max(0, int(math.log2(low)) + _BIAS)
        last = _NAN - 1 if high is None else min(_NAN - 1, max(0, int(math.log2(high)) + _BIAS))
        self._fill(first, last)
        return self

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        return self._decoded([*(2.0 ** (code - _BIAS) for code in range(_NAN)), math.nan], dtype)
