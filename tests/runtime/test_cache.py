"""The disk cache, as a user meets it."""

from unittest import mock

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile import llvm


def fill(out, VALUE: tl.constexpr):
    tl.store(out + tl.arange(0, 8), VALUE)


def compilations(value):
    """Launches a kernel that this process has never seen, and counts the calls of LLVM."""
    out = torch.zeros(8)
    with mock.patch.object(llvm, "assemble", wraps=llvm.assemble) as assemble:
        triton.jit(fill)[(1,)](out, value)
    assert out.tolist() == [value] * 8
    return assemble.call_count


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_kernel_is_compiled_once(cache):
    assert [compilations(value) for value in (1, 1, 2, 1)] == [1, 0, 1, 0]
    assert len(list(cache.iterdir())) == 2


def test_another_llvm_compiles_again(cache):
    compilations(1)
    with mock.patch.object(llvm, "version", return_value="1.0.0"):
        assert compilations(1) == 1
    assert compilations(1) == 0


def test_a_damaged_entry_is_compiled_again(cache):
    compilations(1)
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [compilations(1), compilations(1)] == [1, 0]


def test_tritons_directory_serves_when_rutiles_is_not_set(tmp_path, monkeypatch):
    monkeypatch.delenv("RUTILE_CACHE_DIR")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compilations(1)
    assert len(list((tmp_path / "rutile").iterdir())) == 1
