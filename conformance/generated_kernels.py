"""Runs 100,000 random kernels against the interpreter, and shrinks each that fails into target/conformance.

By default each runs on the CPU and on each GPU of `--simulated`. Any other `--device` runs only that one.
"""

from unittest import SkipTest

import rutile
from rutile._testing import host_executor

from conformance._frame import RESULTS, Shard, main
from tests.kernels.generators.comparison import GENERATORS, assert_agree, define, launch, reference
from tests.kernels.generators.shrinking import shrink

KERNELS = 100_000


def failure(source: str, seed: int, executors: list[str]) -> tuple[str, BaseException] | None:
    """The first executor that goes wrong, and how. It raises if the kernel is no right one."""
    kernel, fits = define(source)["kernel"], False
    wanted = reference(kernel, seed)
    for executor in executors:
        try:
            with host_executor("cpu" if executor == "cuda" else executor):
                assert_agree(launch(kernel, "cuda" if executor == "cuda" else "cpu", seed), wanted)
            fits = True
        except rutile.OutOfResources:
            continue
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return executor, error
    if not fits:
        raise SkipTest("it needs more than the device has")
    return None


def shrunk(source: str, seed: int, executor: str, error: BaseException) -> str:
    def fails(candidate: str) -> bool:
        try:
            found = failure(candidate, seed, [executor])
        except Exception:
            return False
        return found is not None and type(found[1]) is type(error)

    return shrink(source, fails)


def run(shard: Shard) -> None:
    generators = {generator.__name__: generator for generator in GENERATORS}
    executors = ["cpu", *shard.options.simulated] if shard.options.device == "cpu" else [shard.options.device]
    for name in shard.choose(f"{kind}[{seed}]" for seed in range(KERNELS // len(generators)) for kind in generators):
        with shard.case(name):
            kind, digits = name.removesuffix("]").split("[")
            source = generators[kind](seed := int(digits)).source()
            if found := failure(source, seed, executors):
                path = RESULTS / f"{kind}_{seed}.py"
                # The whole kernel is written first, in case a smaller one crashes the process.
                path.write_text(source)
                path.write_text(shrunk(source, seed, *found))
                raise AssertionError(f"on {found[0]}, shrunk into {path}: {found[1]!r}")


if __name__ == "__main__":
    main(run)
