"""The lowest layer: the trace that collects a kernel's ops, element types, and the Python objects it sees."""
