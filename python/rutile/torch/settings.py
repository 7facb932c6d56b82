"""`torch.compile`'s `mode` and `options` to the settings that a graph is compiled under."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields

# By whether a mode tunes kernels, and whether it replays CUDA graphs.
_MODE_FOR = {
    (False, False): "default",
    (False, True): "reduce-overhead",
    (True, False): "max-autotune-no-cudagraphs",
    (True, True): "max-autotune",
}
_MODES = (*_MODE_FOR.values(), "lite")


@dataclass(frozen=True)
class Settings:
    """Each field is a key of `options`. Equal settings have equal `repr`s, in any process."""

    mode: str = "default"
    freeze: bool = False

    def __post_init__(self) -> None:
        if self.mode not in _MODES:
            raise ValueError(f"Rutile has no mode {self.mode!r}; expected one of {', '.join(map(repr, _MODES))}")
        if not isinstance(self.freeze, bool):
            raise TypeError(f"the option 'freeze' is True or False, not {self.freeze!r}")

    @property
    def autotune(self) -> bool:
        return self.mode in (_MODE_FOR[True, False], _MODE_FOR[True, True])

    @property
    def cuda_graphs(self) -> bool:
        return self.mode in (_MODE_FOR[False, True], _MODE_FOR[True, True])


_KEYS = [field.name for field in fields(Settings)]


def parse(mode: str | None, options: Mapping[str, object] | None) -> Settings:
    """The arguments of `torch.compile(backend="rutile")`."""
    given = dict(options or {})
    if given.get("mode") is None:
        given["mode"] = mode or "default"
    if unknown := [key for key in given if key not in _KEYS]:
        names, known = (", ".join(map(repr, keys)) for keys in (unknown, _KEYS))
        raise ValueError(f"Rutile has no option {names}; expected one of {known}")
    return Settings(**given)  # type: ignore[arg-type]


def parse_for_inductor(mode: str | None, options: Mapping[str, object] | None) -> Settings:
    """The arguments of a `torch.compile` that was written for Inductor. Rutile's own keys are taken too."""
    given = {str(key).replace("-", "_"): value for key, value in (options or {}).items()}
    ignored = [] if mode is None or mode in _MODES else [f"mode={mode!r}"]
    own = parse(None if ignored else mode, {key: given.pop(key) for key in _KEYS if key in given})
    autotune = bool(given.pop("max_autotune", own.autotune))
    cuda_graphs = bool(given.pop("triton.cudagraphs", own.cuda_graphs))
    freeze = bool(given.pop("freezing", own.freeze))
    if ignored := ignored + list(map(repr, given)):
        warnings.warn(f"Rutile stands in for Inductor, and ignores {', '.join(ignored)}", stacklevel=4)
    return Settings(_MODE_FOR[autotune, cuda_graphs], freeze)
