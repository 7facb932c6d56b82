"""20,000 seeded programs through `torch.compile`, held to eager mode in values, strides, aliasing and inputs."""

from conformance._frame import Shard, main


def run(shard: Shard) -> None:
    from tests.graphs.programs import check_program

    for name in shard.choose(f"program[{seed}]" for seed in range(20_000)):
        with shard.case(name):
            check_program(int(name[len("program[") : -1]), shard.device)


if __name__ == "__main__":
    main(run)
