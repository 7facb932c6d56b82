"""Gluon, which can be imported but not used."""

from rutile._out_of_scope import stand_in

stand_in(__name__, "Gluon is out of scope for Rutile: write the kernel with `triton.language`")
