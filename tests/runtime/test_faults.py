"""Faults around the compiler. After each, the next call gives the right result.

Children are forked from this process, since a new one would spend seconds on importing PyTorch.
"""

import contextlib
import gc
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile import _rutile, llvm

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def count_from(out, FIRST: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, at + FIRST)


def check(first, programs=1, kernel=None):
    """Launches a kernel that has met nothing yet. PyTorch's own threads take no part."""
    out = torch.empty(programs * 1024, dtype=torch.int32)
    (kernel or triton.jit(count_from))[(programs,)](out, first)
    assert out.tolist() == list(range(first, first + len(out)))


def in_children(*works):
    """Gives each child's exit status, or None for one that hung."""
    children = [multiprocessing.get_context("fork").Process(target=work, daemon=True) for work in works]
    for child in children:
        child.start()
    deadline = time.monotonic() + 60
    for child in children:
        child.join(max(0, deadline - time.monotonic()))
    statuses = [child.exitcode for child in children]
    for child in children:
        child.kill()
    return statuses


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compilations(*firsts):
    with mock.patch.object(llvm, "assemble", wraps=llvm.assemble) as assemble:
        for first in firsts:
            check(first)
    return assemble.call_count


def test_sixteen_processes_share_a_cache(cache):
    assert in_children(*[lambda: compilations(1, 2, 3)] * 16) == [0] * 16
    assert len(list(cache.iterdir())) == 3
    assert compilations(1, 2, 3) == 0


def test_sixteen_threads_compile_and_launch():
    kernel = triton.jit(count_from)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda number: check(number % 5, 100, kernel), range(64)))


def limit_files_to(size, on_excess):
    signal.signal(signal.SIGXFSZ, on_excess)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_process_is_killed_while_it_writes(cache):
    assert in_children(lambda: (limit_files_to(100, signal.SIG_DFL), check(1))) == [-signal.SIGXFSZ]
    assert [path.stat().st_size for path in cache.iterdir()] == [100]
    assert [compilations(1), compilations(1)] == [1, 0]
    _rutile.cache_clear()
    assert not list(cache.iterdir())


def fill_the_disk(cache):
    limit_files_to(100, signal.SIG_IGN)


def make_read_only(cache):
    # Permissions do not bind root, but nobody can make a directory under a file.
    cache.touch() if os.geteuid() == 0 else cache.mkdir(0o500)


@pytest.mark.parametrize("spoil", [fill_the_disk, make_read_only])
def test_a_cache_that_cannot_be_written_gets_one_warning(spoil, cache):
    reader, writer = os.pipe()

    def work():
        os.dup2(writer, 2)
        spoil(cache)
        assert compilations(1, 2, 1) == 3

    assert in_children(work) == [0]
    os.close(writer)
    with open(reader) as said:
        (warning,) = said
    assert "not being saved" in warning and "RUTILE_CACHE_DIR" in warning
    assert not cache.is_dir() or not list(cache.iterdir())


def test_the_cache_is_private(cache):
    before = os.umask(0)
    try:
        check(1)
    finally:
        os.umask(before)
    (entry,) = cache.iterdir()
    assert [path.stat().st_mode & 0o777 for path in (cache, entry)] == [0o700, 0o600]
    entry.chmod(0o666)
    assert [compilations(1), compilations(1)] == [1, 0]


def test_the_cache_is_bounded(cache):
    check(1)
    limit = _rutile.cache_usage()[2]
    # Files with holes take no space.
    stale = [cache / f"{number:064x}.rutile" for number in range(4)]
    for age, path in enumerate([*stale, cache / "orphan.rutile-part"], 1):
        path.touch()
        os.truncate(path, limit // 3)
        os.utime(path, (0, time.time() - age * 86400))
    _rutile.cache_write("large enough to be sure of a trim", bytes(limit // 64))
    assert [path.exists() for path in stale] == [True, True, False, False]
    assert _rutile.cache_usage()[1] <= limit
    assert compilations(1) == 0


def test_fork_after_threaded_work():
    kernel, before = triton.jit(count_from), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        check(1, 500, kernel)
        assert in_children(lambda: (check(1, 500, kernel), check(2, 500))) == [0]
        check(1, 500, kernel)
    finally:
        torch.set_num_threads(before)


def test_fork_while_another_thread_compiles():
    compiling, machine = threading.Event(), llvm._machine

    def slowly(*target):
        compiling.set()
        time.sleep(0.2)
        return machine(*target)

    with mock.patch.object(llvm, "_machine", slowly), ThreadPoolExecutor(1) as pool:
        other = pool.submit(check, 1)
        assert compiling.wait(60)
        assert in_children(lambda: check(2)) == [0]
        other.result()


@contextlib.contextmanager
def interrupted(when):
    """Has Ctrl-C pressed once `when` has returned, and expects it to end the block."""
    presser = threading.Thread(target=lambda: (when(), os.kill(os.getpid(), signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            presser.start()
            yield
    finally:
        presser.join()
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_in_a_long_compile():
    @triton.jit
    def unrolled(out):
        value = tl.load(out)
        for step in tl.static_range(1100):
            value = (value ^ step) + 1
        tl.store(out, value)

    out, assemble = torch.zeros(1, dtype=torch.int32), llvm.assemble
    begun, may_end, ended = (threading.Event() for _ in range(3))

    def deaf(*arguments):
        """Like LLVM, it does not let Python raise the interrupt."""
        begun.set()
        with contextlib.suppress(KeyboardInterrupt):
            may_end.wait(20)
        ended.set()
        return assemble(*arguments)

    with mock.patch.object(llvm, "assemble", deaf), interrupted(lambda: begun.wait(60)):
        unrolled[(1,)](out)
    assert not ended.is_set()
    may_end.set()
    unrolled[(1,)](out)
    expected = 0
    for step in range(1100):
        expected = (expected ^ step) + 1
    assert out.item() == expected


def test_ctrl_c_in_a_checked_kernel(monkeypatch):
    @triton.jit
    def busy(flag):
        while tl.load(flag) >= 0:
            tl.store(flag, 1)

    def until_it_runs():
        deadline = time.monotonic() + 60
        while not flag.item() and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setenv("RUTILE_CHECK", "1")
    flag = torch.zeros(1, dtype=torch.int32)
    with interrupted(until_it_runs):
        busy[(1,)](flag)
    busy[(1,)](flag.fill_(-1))
    assert flag.item() == -1


def test_ctrl_c_in_an_endless_interpreted_loop():
    @triton.jit
    def spin(started, stop):
        tl.store(started, 1)
        count = 0
        while count != stop:
            count = (count + 2) % 8
        tl.store(started, count)

    def work():
        started = torch.zeros(1)

        def wait():
            while not started.item():
                time.sleep(0.01)

        os.environ["RUTILE_CHECK"] = "1"
        with interrupted(wait):
            spin[(1,)](started, 3)
        spin[(1,)](started, 6)
        assert started.item() == 6

    assert in_children(work) == [0]


def test_memory_runs_out_as_code_is_loaded():
    kernel = triton.jit(count_from)
    with mock.patch.object(llvm, "load", side_effect=torch.OutOfMemoryError), pytest.raises(torch.OutOfMemoryError):
        check(1, kernel=kernel)
    check(1, kernel=kernel)


@pytest.mark.parametrize("method", ["clone", "copy_"])
def test_memory_runs_out_while_tuning(method):
    @triton.autotune([triton.Config({"BLOCK": block}) for block in (4, 8)], [])
    @triton.jit
    def double(data, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(data + at, tl.load(data + at) * 2)

    data, real, failures = torch.ones(8), getattr(torch.Tensor, method), [torch.OutOfMemoryError("CUDA out of memory")]

    def once_out_of_memory(*arguments):
        if failures:
            raise failures.pop()
        return real(*arguments)

    launch = double[lambda meta: (8 // meta["BLOCK"],)]
    # What a GPU has no room to save is saved on the host. Any other failure reaches the caller.
    with mock.patch.object(torch.Tensor, method, once_out_of_memory), contextlib.suppress(torch.OutOfMemoryError):
        launch(data)
    assert data.tolist() == [2 if method == "clone" else 1] * 8
    launch(data.fill_(3))
    assert data.tolist() == [6] * 8


def test_launches_and_compiles_leave_nothing_behind():
    """conformance/endurance.py does this at length, and watches the whole process's memory."""
    kernel, out = triton.jit(count_from), torch.empty(1024, dtype=torch.int32)

    def work():
        for _ in range(2000):
            kernel[lambda _: (1,)](out[:], FIRST=1)
        for _ in range(20):
            triton.jit(count_from)[(1,)](out, 2)
        gc.collect()
        # It keeps the names of the last few thousand attributes that were looked up.
        sys._clear_type_cache()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = work()
        assert work() - before < 4000
    finally:
        tracemalloc.stop()
