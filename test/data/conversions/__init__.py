"""Pairs of layouts, and their kernels. As a package, this comes before benchmarks/conversions.py."""
