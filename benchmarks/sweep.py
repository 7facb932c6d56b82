"""The points at which matrix products are measured. `products.py` has their kernels."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Matmul:
    mnk: tuple[int, int, int]
    dtype: str = "bfloat16"
    layout: str = "nn"
    """Whether each operand is stored as it is (`n`) or transposed (`t`)."""
    tile: tuple[int, int, int] = (128, 256, 64)
    warps: int = 8
    stages: int = 3
    descriptors: bool = False

    def __str__(self) -> str:
        mnk, tile = ("x".join(map(str, extents)) for extents in (self.mnk, self.tile))
        return f"{'descriptors' if self.descriptors else 'matmul'}_{mnk}_{self.dtype}_{self.layout}_by_{tile}"


@dataclass(frozen=True)
class Attention:
    heads: int
    length: int
    width: int
    causal: bool = True
    backward: bool = False
    dtype: str = "bfloat16"

    def __str__(self) -> str:
        kind = "attention_backward" if self.backward else "attention"
        return f"{kind}_{self.heads}x{self.length}x{self.width}_{self.dtype}_{'causal' if self.causal else 'full'}"


def cube(size: int) -> tuple[int, int, int]:
    return size, size, size


LARGE = Matmul(cube(4096))
MEDIUM = Matmul(cube(1024), tile=(64, 128, 64), warps=4, stages=4)
SMALL = Matmul(cube(256), tile=(64, 32, 64), warps=4, stages=4)
FP8 = replace(LARGE, dtype="float8_e4m3fn", layout="nt", tile=(128, 256, 128))
ON_CPU = Matmul(cube(1024), "float32", tile=(64, 64, 64))

# One point of each kind, which takes under a minute with Triton beside it.
QUICK: dict[str, list[Matmul | Attention]] = {
    "cuda": [
        MEDIUM,
        replace(LARGE, dtype="float16", layout="tn"),
        replace(MEDIUM, mnk=(1023, 1025, 1027)),
        FP8,
        Attention(16, 2048, 64, backward=True),
    ],
    "cpu": [
        replace(ON_CPU, mnk=cube(256)),
        replace(ON_CPU, mnk=(511, 513, 515), layout="nt"),
        Attention(2, 512, 64, backward=True, dtype="float32"),
    ],
}

WHOLE: dict[str, list[Matmul | Attention]] = {
    "cuda": [
        *QUICK["cuda"],
        *(replace(SMALL, mnk=cube(size)) for size in (256, 512)),
        *(replace(LARGE, mnk=mnk) for mnk in (cube(2048), cube(8192), (4000, 3008, 2000), (8192, 8192, 128))),
        *(replace(SMALL, mnk=mnk) for mnk in ((4096, 32, 4096), (256, 256, 8192))),
        replace(SMALL, mnk=(16, 8192, 4096), layout="nt", tile=(16, 64, 128)),
        *(replace(LARGE, layout=layout) for layout in ("nn", "nt", "tn", "tt")),
        *(replace(LARGE, tile=tile, warps=4, stages=4) for tile in ((64, 64, 32), (128, 128, 32), (64, 256, 64))),
        replace(LARGE, tile=(256, 128, 64)),
        replace(LARGE, dtype="float16"),
        replace(FP8, layout="nn"),
        replace(FP8, dtype="float8_e5m2"),
        *(replace(point, descriptors=True) for point in (MEDIUM, LARGE, FP8)),
        Attention(32, 2048, 64, causal=False),
        Attention(32, 2048, 128),
        Attention(16, 2048, 128, backward=True),
        Attention(16, 2048, 64, causal=False, backward=True),
    ],
    "cpu": [
        *QUICK["cpu"],
        *(replace(ON_CPU, mnk=mnk) for mnk in (cube(512), cube(2048), (2048, 2048, 64))),
        replace(ON_CPU, mnk=(16, 2048, 2048), tile=(16, 64, 64)),
        *(replace(ON_CPU, layout=layout) for layout in ("nn", "nt", "tn", "tt")),
        *(replace(ON_CPU, tile=tile) for tile in ((32, 32, 32), (128, 128, 64))),
        replace(ON_CPU, dtype="bfloat16"),
        replace(ON_CPU, descriptors=True),
        Attention(4, 1024, 64, dtype="float32"),
    ],
}

POINTS = {str(point): point for points in WHOLE.values() for point in points}
