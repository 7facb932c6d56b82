"""How compile time grows with the graph: the first call of a narrow GPT-2 of 12 layers and of 120.

    python benchmarks/depth.py [--device cuda] [--train]

It prints seconds of CPU time, in all and in Rutile, which is importing the traced graphs and compiling them.
"""

import argparse
import os
import tempfile
import time

import torch
import transformers
from rutile.torch.backend import CompiledGraph, capture


class Timed(CompiledGraph):
    seconds = 0.0

    def __init__(self, *args, **kwargs) -> None:
        start = time.process_time()
        super().__init__(*args, **kwargs)
        self.plan.prepare()
        Timed.seconds += time.process_time() - start


def first_call(layers: int, width: int, device: str, train: bool) -> tuple[float, float]:
    config = transformers.GPT2Config(n_layer=layers, n_embd=width, n_head=4, use_cache=False)
    model, tokens = transformers.GPT2Model(config).to(device).train(train), torch.randint(1000, (2, 32), device=device)
    torch.compiler.reset()
    compiled = torch.compile(model, backend=lambda *graph: capture(*graph, Timed), fullgraph=True)
    Timed.seconds, start = 0.0, time.process_time()
    with torch.set_grad_enabled(train):
        hidden = compiled(tokens)[0]
    if train:
        hidden.sum().backward()
    return time.process_time() - start, Timed.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--train", action="store_true", help="compile the backward graph too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RUTILE_CACHE_DIR"] = cache
        # This pays for the imports. Each model has another width, so that it finds no kernel in the cache.
        first_call(1, 32, options.device, options.train)
        for layers, width in ((12, 48), (120, 64)):
            whole, own = first_call(layers, width, options.device, options.train)
            print(f"{layers:4} layers: {whole:6.2f} s in all, {own:5.2f} s in Rutile")


if __name__ == "__main__":
    main()
