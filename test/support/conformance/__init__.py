"""Kernels that run each instruction form, for comparing the simulator with a GPU."""
