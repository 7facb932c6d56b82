"""Proton, which can be imported but not used."""

from rutile._out_of_scope import stand_in

stand_in(__name__, "Proton is out of scope for Rutile: use `torch.profiler`, or `triton.testing.do_bench`")
