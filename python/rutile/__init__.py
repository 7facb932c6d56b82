"""Rutile: one compiler for Triton kernels and `torch.compile`, on CPUs and GPUs."""
