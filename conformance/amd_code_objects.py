"""Every kernel of some benchmarks becomes a code object for AMD, with the right arguments, LDS and work-group.

It takes Rutile's own, unless `--checkout amd_kernels=FILE` or `--checkout amd_models=FILE` names a file whose `CASES`
or `MODELS` map names to functions. Models are compiled for inference and training at a GPU's sizes, and never run.
"""

import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from conformance._frame import Shard, main

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@contextmanager
def checked(shard: Shard, name: str, arch: str) -> Iterator[None]:
    from rutile._testing import host_executor

    from tests.gpu.amd import code_objects

    with (
        shard.case(name),
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict("os.environ", RUTILE_DUMP_DIR=folder),
        host_executor(arch),
    ):
        yield
        count = code_objects.check_dumps(Path(folder))
        print(f"  {name}: {count} code objects")
        assert count > 0


def compile_model(make: Callable[[str], Any], trains: bool) -> None:
    import torch
    from rutile.torch.backend import CompiledGraph, capture

    class Unrun(CompiledGraph):
        """Gives tensors that were never written."""

        def __init__(self, gm: Any, *args: Any, **kwargs: Any) -> None:
            self.outputs = [node and node.meta["val"] for node in gm.graph.output_node().args[0]]
            super().__init__(gm, *args, **kwargs)
            self.plan.prepare()

        def __call__(self, inputs: list[Any]) -> list[Any]:
            return [x if x is None else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in self.outputs]

    with torch.device("meta"):
        model, x = make("cuda")
    model = model.to(torch.bfloat16).to_empty(device="cpu").train(trains)
    x = torch.empty_like(x, device="cpu", dtype=torch.bfloat16 if x.is_floating_point() else x.dtype)
    torch.compiler.reset()
    with torch.set_grad_enabled(trains):
        out = torch.compile(model, backend=partial(capture, compiler=Unrun), fullgraph=True)(x)
        if trains:
            out = out if isinstance(out, torch.Tensor) else out[0]
            torch.autograd.grad(out, list(model.parameters()), torch.empty_like(out), allow_unused=True)


def run(shard: Shard) -> None:
    import rutile

    rutile.install()
    sys.path.insert(0, str(BENCHMARKS))
    import amd

    def cases(path: str) -> Any:
        module = runpy.run_path(path)
        return module.get("MODELS") or module["CASES"]

    files = dict(given.partition("=")[::2] for given in shard.options.checkout)
    kernels = cases(files["amd_kernels"]) if "amd_kernels" in files else amd.own_cases()
    models = cases(files.get("amd_models", str(BENCHMARKS / "models.py")))
    jobs: dict[str, tuple[str, Callable[[], object]]] = {}
    for arch in ("gfx90a", "gfx942"):
        for name, case in kernels.items():
            jobs[f"kernel[{name}-{arch}]"] = (
                arch,
                lambda case=case, arch=arch: amd.with_rutile(*amd.launch_of(case), arch),
            )
        for name, make in models.items():
            for mode in ("inference", "training"):
                jobs[f"{mode}[{name}-{arch}]"] = arch, partial(compile_model, make, mode == "training")
    for name in shard.choose(jobs):
        with checked(shard, name, jobs[name][0]):
            jobs[name][1]()


if __name__ == "__main__":
    main(run)
