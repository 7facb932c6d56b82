"""Compiles 100,000 damaged kernels and as many damaged IR texts. Each must compile or be refused, in time."""

from conformance._frame import Shard, main
from tests.kernels.generators.mutations import compile_mutants

KERNELS, MUTANTS = 2000, 50


def run(shard: Shard) -> None:
    names = {f"mutants[{seed}]": seed for seed in range(KERNELS)}
    for name in shard.choose(names):
        with shard.case(name):
            compile_mutants(names[name], MUTANTS, ["cpu", *shard.options.simulated])


if __name__ == "__main__":
    main(run)
