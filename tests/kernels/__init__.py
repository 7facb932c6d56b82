"""The kernels that every executor must run alike, checked against PyTorch or plain Python."""
