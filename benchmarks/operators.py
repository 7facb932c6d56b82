"""Times operators one at a time, where fusion cannot help, and prints eager mode's time over Rutile's."""

import argparse
import re
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from measure import in_turns

aten = torch.ops.aten


def cases(device: str) -> dict[str, tuple[Any, ...]]:
    """Each has a function and its arguments. A tensor has about 6 MB on a CPU, and 16 times that on a GPU."""
    scale = 16 if device == "cuda" else 1
    floats, integers = partial(torch.randn, device=device), partial(torch.randint, device=device)
    rows, images = floats(2048 * scale, 768), floats(4 * scale, 64, 80, 80)
    small, tokens, spots = images[..., ::2, ::2].clone(), integers(len(rows), (len(rows),)), integers(768, rows.shape)
    pooled, places = F.max_pool2d(images, 3, 2, 1, return_indices=True)
    width, channels, each = floats(768), torch.rand(64, device=device), floats(len(rows), 1)
    last = images.contiguous(memory_format=torch.channels_last)
    return {
        "cat of rows": (lambda x, y: torch.cat([x, y]), rows, -rows),
        "cat of columns": (lambda x, y: torch.cat([x, y[:, :100]], 1), rows, -rows),
        "cat of 64": (lambda *pieces: torch.cat(pieces), *map(torch.clone, rows.chunk(64))),
        "embedding": (F.embedding, tokens, rows),
        "gather": (lambda x, at: x.gather(1, at), rows, spots),
        "nearest upsampling": (lambda x: F.interpolate(x, scale_factor=2), small),
        "bilinear upsampling": (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), small),
        "grid_sample": (partial(F.grid_sample, align_corners=False), small, floats(len(small), 40, 40, 2)),
        "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), images),
        "reflection padding": (lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), images),
        "column sum": (lambda x: x.sum(0), rows),
        "cumsum": (lambda x: x.cumsum(1), rows),
        "cummax": (lambda x: x.cummax(1), rows),
        "index_add": (lambda x, at: x.index_add(0, at, x), rows, tokens),
        "index_put": (lambda x, at, y: x.index_put((at,), y), rows, tokens, -rows),
        "scatter_add": (lambda x, at: x.scatter_add(1, at, x), rows, spots),
        "masked_scatter": (lambda x, mask: x.masked_scatter(mask, x), rows, rows > 0),
        "bucketize": (torch.bucketize, rows[:256], width.sort().values),
        "dropout": (F.dropout, rows),
        "randn": (torch.randn_like, rows),
        "lgamma": (torch.lgamma, rows[:256]),
        "erfinv": (torch.erfinv, rows[:256].tanh()),
        "batch norm in training": (lambda x, w: F.batch_norm(x, None, None, w, w, True), images, channels),
        "batch norm in training, channels last": (lambda x, w: F.batch_norm(x, None, None, w, w, True), last, channels),
        "embedding, backward": (lambda g, at: aten.embedding_dense_backward(g, at, len(g), -1, False), rows, tokens),
        "gelu, backward": (aten.gelu_backward, rows, -rows),
        "softmax, backward": (lambda g, y: aten._softmax_backward_data(g, y, 1, g.dtype), rows, -rows),
        "layer norm, backward": (
            lambda g, x, each, w: aten.native_layer_norm_backward(g, x, [768], each, each, w, w, [True] * 3),
            *(rows, -rows, each, width),
        ),
        "batch norm, backward": (
            lambda g, x, w: aten.native_batch_norm_backward(g, x, w, w, w, w, w, True, 1e-5, [True] * 3),
            *(images, -images, channels),
        ),
        "max pooling with indices": (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), images),
        "max pooling, backward": (
            lambda g, x, at: aten.max_pool2d_with_indices_backward(g, x, [3, 3], [2, 2], [1, 1], [1, 1], False, at),
            *(pooled, images, places),
        ),
        "average pooling, backward": (
            lambda g, x: aten.avg_pool2d_backward(g, x, [3, 3], [2, 2], [1, 1], False, True, None),
            *(pooled, images),
        ),
        "reflection padding, backward": (
            lambda g, x: aten.reflection_pad2d_backward(g, x, [20] * 4),
            *(images, small),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--match", default="", metavar="REGEX", help="time only the cases whose names hold this")
    options = parser.parse_args()
    for name, (function, *arguments) in cases(options.device).items():
        if re.search(options.match, name):
            torch.compiler.reset()
            calls = [partial(it, *arguments) for it in (function, torch.compile(function, backend="rutile"))]
            calls[1]()
            eager, ours = in_turns(calls, options.device)
            print(f"{name:40} {ours * 1e6:8.0f} us {eager / ours:6.2f} x", flush=True)


if __name__ == "__main__":
    main()
