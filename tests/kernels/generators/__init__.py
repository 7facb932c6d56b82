"""Writers of random kernels, each a function of its seed."""
