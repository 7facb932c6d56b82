"""`mode` and `options`."""

import pytest
import torch
from rutile.torch.backend import CompiledGraph
from rutile.torch.settings import Settings, parse_for_inductor


@pytest.fixture
def settings_of(monkeypatch):
    """Compiles a function and its derivative with these arguments, and gives the settings of both graphs."""
    seen, compile_plan = [], CompiledGraph.__init__

    def record(self, *args, **kwargs):
        compile_plan(self, *args, **kwargs)
        seen.append(self.settings)

    def settings_of(**choice):
        x = torch.randn(3, requires_grad=True)
        torch.compile(lambda x: x.sin(), backend="rutile", **choice)(x).sum().backward()
        torch.testing.assert_close(x.grad, x.cos())
        return seen

    monkeypatch.setattr(CompiledGraph, "__init__", record)
    return settings_of


@pytest.mark.parametrize("mode", list(torch._inductor.list_mode_options()))
def test_every_mode_is_accepted(settings_of, mode):
    assert settings_of(mode=mode) == [Settings(mode)] * 2


def test_a_mode_may_be_given_among_the_options(settings_of):
    assert settings_of(options={"mode": "max-autotune", "freeze": True}) == [Settings("max-autotune", True)] * 2


def test_no_mode_among_the_options_is_the_default(settings_of):
    assert settings_of(options={"mode": None}) == [Settings()] * 2


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"mode": "fastest"}, "no mode 'fastest'.*'reduce-overhead'"),
        ({"options": {"mode": "fastest"}}, "no mode 'fastest'.*'reduce-overhead'"),
        ({"options": {"max_autotune": True}}, "no option 'max_autotune'.*'mode', 'freeze'"),
        ({"options": {"freeze": "no"}}, "'freeze' is True or False, not 'no'"),
    ],
)
def test_a_wrong_choice_says_what_is_expected(settings_of, choice, message):
    with pytest.raises(RuntimeError, match=message):
        settings_of(**choice)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({"triton.cudagraphs": True}, Settings("reduce-overhead")),
        ({"max-autotune": True, "freezing": 1}, Settings("max-autotune-no-cudagraphs", True)),
        ({"mode": "max-autotune", "triton.cudagraphs": False}, Settings("max-autotune-no-cudagraphs")),
    ],
)
@pytest.mark.filterwarnings("error")
def test_inductors_keys_are_mapped(options, settings):
    assert parse_for_inductor(None, options) == settings


def test_inductors_other_keys_are_ignored_with_one_warning():
    with pytest.warns(UserWarning, match="'epilogue_fusion', 'shape_padding'") as caught:
        assert parse_for_inductor(None, {"epilogue_fusion": True, "shape_padding": True}) == Settings()
    assert len(caught) == 1
