"""Triton's IR, with cases. As a package, this comes before a benchmark of the same name."""
