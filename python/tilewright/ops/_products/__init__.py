"""Matrix products: `tw.ops.gemm`, its kernels, the choice of its configuration, and its epilogues."""
