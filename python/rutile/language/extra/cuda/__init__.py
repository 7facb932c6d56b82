"""What Triton offers for NVIDIA alone. Its `libdevice` is the one that every target has."""

import sys

from rutile.language._builtin import unsupported
from rutile.language.extra import libdevice

__all__ = ["gdc_launch_dependents", "gdc_wait", "globaltimer", "libdevice", "num_threads", "num_warps", "smid"]

sys.modules[f"{__name__}.libdevice"] = libdevice

gdc_launch_dependents = unsupported("cuda.gdc_launch_dependents")
gdc_wait = unsupported("cuda.gdc_wait")
globaltimer = unsupported("cuda.globaltimer")
num_threads = unsupported("cuda.num_threads")
num_warps = unsupported("cuda.num_warps")
smid = unsupported("cuda.smid")
