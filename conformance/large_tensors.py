"""Tensors of more than 2^31 elements, with static sizes and with ones first seen small. A job needs 7 GB."""

from conformance._frame import Shard, main

ROWS, COLUMNS = 2**16 + 3, 2**15 + 1


def functions() -> dict[str, object]:
    """Each is made of few operators, so that eager mode needs no wider copy of the tensor."""
    import torch

    def write(x):
        x[-2:] += 1
        return x[-3:].clone()

    return {
        "pointwise": lambda x: x ^ 5,
        "rows": lambda x: x.amax(1),
        "columns": lambda x: x.amax(0),
        "argmax": lambda x: x.argmax(),
        "view": lambda x: x[-5:, 1::1000].t() + 1,
        "index": lambda x: x.flatten()[torch.arange(1, 9, device=x.device) * -1001],
        "write": write,
    }


def run(shard: Shard) -> None:
    import torch

    cases = {f"{name}[{sizes}]": (fn, sizes) for name, fn in functions().items() for sizes in ("static", "dynamic")}
    # The interpreter and the simulator would take days.
    for name in shard.choose(cases if shard.options.device in ("cpu", "cuda") else []):
        fn, sizes = cases[name]
        with shard.case(name):
            torch.compiler.reset()
            compiled = torch.compile(fn, backend="rutile", fullgraph=True, dynamic=sizes == "dynamic")
            compiled(torch.zeros(11, 2003, dtype=torch.uint8, device=shard.device))
            x = torch.zeros(ROWS, COLUMNS, dtype=torch.uint8, device=shard.device)
            x[-4:] = torch.randint(200, (4, COLUMNS))
            x[-2, -7] = 250
            tail = x[-4:].clone()
            got = compiled(x)
            x[-4:] = tail
            assert torch.equal(got, fn(x))
            del x, got


if __name__ == "__main__":
    main(run)
