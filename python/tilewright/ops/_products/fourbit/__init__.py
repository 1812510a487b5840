"""Products whose `b` is 4-bit weights. They share the others' tile order, loading of `a`, and epilogue."""
