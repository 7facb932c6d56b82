"""`compile`, and what can be done with a compiled kernel."""

import copy
import inspect
import types

import pytest
import rutile as triton
import rutile.language as tl
import torch
from rutile.backends.compiler import GPUTarget
from rutile.compiler import ASTSource
from rutile.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def scale(source, target, factor, BLOCK: tl.constexpr = 64):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at) * factor)
    tl.store(target + at, tl.load(target + at) + tl.load(source + at))


SIGNATURE = {"source": "*fp32", "target": "*fp32", "factor": "i32", "BLOCK": "constexpr"}
ALIGNED = {(index,): [["tt.divisibility", 16]] for index in (0, 1)}


@pytest.mark.parametrize("capability", [80, 90])
def test_a_gpu_that_is_not_here(capability):
    target = GPUTarget("cuda", capability, 32)
    plain, aligned = (
        triton.compile(ASTSource(scale, SIGNATURE, {"BLOCK": 1024}, attrs), target, {"num_warps": 8})
        for attrs in (None, ALIGNED)
    )
    assert f".target sm_{capability}" in plain.asm["ptx"]
    assert [".v4" in kernel.asm["ptx"] for kernel in (plain, aligned)] == [False, True]
    assert (plain.metadata.num_warps, plain.metadata.target, plain.metadata.name) == (8, target, "scale")
    assert plain.hash != aligned.hash
    assert plain.asm["cubin"].startswith(b"\x7fELF")
    assert 0 < plain.n_regs < 64
    assert plain.n_spills == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: triton.compile(ASTSource(scale, SIGNATURE, {"BLOCK": 64}, ALIGNED)),
        lambda: triton.compile(ASTSource(scale, SIGNATURE), GPUTarget("cuda", 90, 32)),
        lambda: triton.compile(ASTSource(scale, {0: "*fp32", 1: "*fp32", 2: "i32"}, constants={3: 64})),
        lambda: triton.compile(scale, signature="*fp32:16, *fp32, i32", constants={"BLOCK": 64}, num_warps=2),
        lambda: scale.warmup(torch.float32, torch.float32, 1, grid=(1,)),
    ],
)
def test_a_compiled_kernel_is_right_for_any_alignment_overlap_and_integer(make, device):
    kernel = make()
    for first, second, factor in [(0, 128, 1), (0, 128, 3), (1, 130, 1), (0, 0, 2), (0, 128, 1)]:
        data = torch.arange(256.0, device=device)
        source, target = data[first : first + 64], data[second : second + 64]
        source, target = (source, target) if first == second or first else (source.clone(), target.clone())
        expected = source * factor * 2 if first == second else source * (factor + 1)
        kernel[(1, 1, 1)](source, target, factor, *[64] * (factor % 2))
        assert torch.equal(target, expected)


def test_a_compiled_kernel_takes_addresses_and_a_stream():
    source, target = torch.ones(64), torch.zeros(64)
    kernel = scale[(1,)](source, target, 2)
    kernel.run(1, 1, 1, 0, kernel.function, kernel.packed_metadata, None, None, None, source.data_ptr(), target, 4, 64)
    assert target.tolist() == [5] * 64


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ((torch.ones(64),), "expected 4 arguments"),
        ((torch.ones(64).half(), torch.ones(64), 2), "`source` must be a tensor of f32"),
        ((torch.ones(64), torch.ones(64), torch.ones(1)), "`factor` must be a number"),
        ((torch.ones(64), torch.ones(64), 2**40), "expects i32"),
        ((torch.ones(64), torch.ones(64), (1, 2)), "expected 3 tensors and numbers"),
        ((torch.ones(64), triton.MockTensor(torch.float32), 2), "`target` is a mock"),
    ],
)
def test_a_compiled_kernel_refuses_other_arguments(args, text):
    with pytest.raises(TypeError, match=text):
        triton.compile(ASTSource(scale, SIGNATURE))[(1,)](*args)


@pytest.mark.parametrize(
    ("signature", "text"),
    [
        (SIGNATURE | {"factor": "int33"}, "`factor` has the type 'int33'"),
        (SIGNATURE | {"factor": "constexpr"}, "`factor` is a constexpr, and has no value"),
        (SIGNATURE | {"factor": "i32:3"}, "expected a power of two"),
        (SIGNATURE | {"factr": "i32"}, "no parameter 'factr'"),
        ({"source": "*fp32"}, "`target` is missing"),
        ("*fp32", "has 1 types"),
    ],
)
def test_bad_signatures(signature, text):
    with pytest.raises(ValueError, match=text):
        triton.compile(ASTSource(scale, signature))


def test_bad_sources_and_targets():
    with pytest.raises(TypeError, match="does not read"):
        triton.compile("kernel.ttgir")
    with pytest.raises(ValueError, match="cannot compile for xpu"):
        triton.compile(ASTSource(scale, SIGNATURE), GPUTarget("xpu", 1, 16))
    with pytest.raises(triton.CompilationError, match="sm_80 or later"):
        triton.compile(ASTSource(scale, SIGNATURE), GPUTarget("cuda", 70, 32))


def test_tuples_and_descriptors_in_a_signature(device):
    @triton.jit
    def copy(window, rest):
        tl.store(rest[0] + tl.arange(0, 16), window.load([rest[1][0]]) * rest[1][1])

    signature = {"window": "tensordesc<fp32[16]>", "rest": ("*fp32", ("i32", "constexpr"))}
    kernel = triton.compile(ASTSource(copy, signature, {(1, 1, 1): 3}))
    source, target = torch.arange(64.0, device=device), torch.zeros(16, device=device)
    window = TensorDescriptor.from_tensor(source, [16])
    kernel[(1,)](window, (target, (32, 3)))
    assert torch.equal(target, source[32:48] * 3)
    launched = copy[(1,)](window, (target, (16, tl.constexpr(2))))
    assert launched.src.signature == signature
    assert launched._accesses() == [((0,), True, False), ((1, 0), False, True)]
    with pytest.raises(ValueError, match="block shape"):
        kernel[(1,)](TensorDescriptor.from_tensor(source, [8]), (target, (32, 3)))
    with pytest.raises(ValueError, match="multiple of 16 bytes"):
        kernel[(1,)](TensorDescriptor.from_tensor(source[1:], [16]), (target, (32, 3)))


def test_new_source_reaches_the_callers():
    @triton.jit
    def value():
        return 11

    @triton.jit
    def put(out):
        tl.store(out, value())

    out, key = torch.zeros(1), put.cache_key
    put[(1,)](out)
    value._unsafe_update_src(value.src.replace("11", "12"))
    put[(1,)](out)
    assert out.item() == 12
    assert put.cache_key != key


def test_occupancy_can_be_worked_out_on_any_device():
    active = triton.runtime.driver.active
    device = active.get_active_torch_device()
    limits = active.utils.get_device_properties(device.index)
    kernel = scale.warmup(torch.float32, torch.float32, 2, grid=(1,), num_warps=8)
    assert kernel.metadata.target == active.get_current_target()
    assert limits["max_num_regs"] // (kernel.n_regs * limits["warpSize"] * 8) >= 1
    assert limits["max_shared_mem"] // kernel.metadata.shared >= 1
    assert limits["multiprocessor_count"] >= 1


def test_a_compiled_kernel_never_runs_newer_source():
    own = triton.jit(scale.fn)
    kernel = triton.compile(ASTSource(own, SIGNATURE, attrs=ALIGNED))
    own._unsafe_update_src(own.src.replace("* factor", "- factor"))
    source, target = torch.ones(65), torch.zeros(64)
    kernel[(1,)](source, target, 3)
    assert target.tolist() == [4] * 64
    with pytest.raises(RuntimeError, match="changed since"):
        kernel[(1,)](source[1:], target, 3)


@pytest.mark.parametrize("name", [*tl.dtype.SINT_TYPES, *tl.dtype.UINT_TYPES, *tl.dtype.FP_TYPES])
def test_every_type_has_its_name_in_a_signature(name):
    @triton.jit
    def check(pointer, EXPECTED: tl.constexpr):
        tl.static_assert(pointer.dtype.element_ty == EXPECTED)

    kernel = check._translate(triton.MockTensor(tl.dtype(name)), tl.dtype(name))
    assert kernel.src.signature["pointer"] == f"*{triton.runtime.jit.type_canonicalisation_dict[name]}"
    assert kernel.src._describe()[0] == kernel._code.arguments[0]


def test_listings_can_be_asked_for_before_they_are_read():
    kernel = triton.compile(ASTSource(scale, SIGNATURE), GPUTarget("cuda", 90, 32))
    assert [name in kernel.asm for name in ("ttgir", "ptx", "cubin", "hsaco")] == [True, True, True, False]
    assert (kernel.asm.get("ttgir"), kernel.asm.get("hsaco", 0)) == (kernel.asm["ttir"], 0)
    assert kernel.asm.get("cubin")[:4] == kernel.kernel[:4] == b"\x7fELF"
    assert (kernel.metadata.profile_scratch_size, kernel.metadata.triton_version) == (0, "3.6.0")


def test_a_copy_of_a_kernel_has_its_own_text():
    ones, out = torch.ones(64), torch.zeros(2, 64)
    scale[(1,)](ones, out[0], 2)
    twin = copy.copy(scale)
    with pytest.raises(AttributeError, match="_unsafe_update_src"):
        twin.src = ""
    twin._unsafe_update_src(scale.src.replace("* factor", "* factor * 10"))
    twin[(1,)](ones, out[0], 2)
    scale[(1,)](ones, out[1], 2)
    assert out[:, 0].tolist() == [21, 3]


def test_generated_text_may_define_a_dataclass():
    text = """
        import dataclasses
        @dataclasses.dataclass
        class Plan:
            size: "int" = 3
        SIZE = Plan().size
        def fill(out): tl.store(out, SIZE)
    """
    out = torch.zeros(1)
    triton.jit_source(text)[(1,)](out)
    assert out.item() == 3


def test_an_array_under_another_dtype():
    source, target = torch.ones(64).numpy().view("uint32"), torch.zeros(64, dtype=torch.int32).numpy()
    scale[(1,)](triton.reinterpret(source, tl.float32), triton.reinterpret(target, tl.float32), 2)
    assert target.view("float32").tolist() == [3] * 64
    target.flags.writeable = False
    with pytest.raises((TypeError, ValueError), match="read-only"):
        scale[(1,)](source, triton.reinterpret(target, tl.float32), 2)


def test_what_handlers_read_of_an_error():
    from rutile.compiler.errors import TritonError
    from rutile.runtime.errors import AutotunerError

    with pytest.raises(TritonError) as caught:
        triton.compile(ASTSource(scale, SIGNATURE, {"BLOCK": 0}))
    assert (caught.value.src, caught.value.node, caught.value.error_message) == (None, None, str(caught.value))
    assert AutotunerError("none left").error_message == "none left"


def test_a_library_may_make_a_new_kernel_of_a_templates_text():
    gain = tl.constexpr(3)

    @triton.jit
    def template(out):
        tl.store(out, gain)

    def blank(): ...

    assert template.raw_src == ["    @triton.jit\n", "    def template(out):\n", "        tl.store(out, gain)\n"]
    function = types.FunctionType(blank.__code__, template.get_capture_scope())
    function.__signature__ = inspect.signature(lambda out, shift: None)
    made, out = triton.JITFunction(function), torch.zeros(1)
    made._unsafe_update_src(template.src.replace("(out)", "(out, shift)").replace("gain", "gain + shift"))
    made.raw_src = template.raw_src
    made[(1,)](out, 4)
    assert out.item() == 7
