"""Where AOTAutograd alone would differ from eager mode."""

import pytest
import torch

WRITES = {
    "masked": lambda y: y.masked_fill_(y > 1, 2),
    "indexed": lambda y: y.split(2)[1].index_put_([torch.arange(1, device=y.device)], y.new_ones(())),
    "diagonal": lambda y: y.diagonal().sub_(1),
    "transposed": lambda y: y.t().cumsum_(0),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_write_keeps_the_strides_of_a_result(check, native, dynamic):
    def fn(x):
        results = [(y * 2, write) for y in (x, x.t()) for write in WRITES.values()]
        return [(write(y), y) for y, write in results]

    check(fn, torch.randn(3, 4, device=native), dynamic=dynamic)


def test_results_that_alias_overlapping_inputs(check, native):
    def fn(first, second):
        return first.add_(1), second[1], second.t() * 2

    x = torch.randn(5, 6, device=native)
    check(fn, x[1:4, 2:], x[2:])


def test_pytorchs_settings_are_left_as_they_were():
    def settings():
        config = torch._dynamo.config.get_config_copy() | torch._functorch.config.get_config_copy()
        return config, set(torch.fx.node._side_effectful_functions)

    compiled, x = torch.compile(torch.linalg.cholesky, backend="rutile"), torch.eye(2, requires_grad=True)
    compiled(x)
    before = settings()
    assert before[0]["skip_tensor_guards_with_matching_dict_tags"]
    compiled(x.double()).sum().backward()
    assert settings() == before
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(-x)
