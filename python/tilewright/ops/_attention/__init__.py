"""Attention: the public functions, the parts that all kernels share, and a folder for each kernel."""
