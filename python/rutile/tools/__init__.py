"""Objects that the host prepares for kernels."""
