"""The shared suite and its generators with AMD's waves of 64, on gfx90a and on gfx942.

On the simulator every kernel also becomes a code object, whose arguments, LDS and work-group are checked. The cases
of `amd_mock` repeat these through LLVM IR and HIP.
"""

from conformance._amd import run_suite
from conformance._frame import main

if __name__ == "__main__":
    main(run_suite)
