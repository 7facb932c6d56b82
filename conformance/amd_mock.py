"""The shared suite and its generators through the LLVM IR and the calls of HIP that an AMD GPU would get.

A mock of ROCm runs that LLVM IR on the host, as `tests/gpu/amd/mock.py` describes.
"""

from functools import partial

from conformance._amd import run_suite
from conformance._frame import main

if __name__ == "__main__":
    main(partial(run_suite, options=["--mock-rocm"]))
