"""Attention's backward pass: `tw.ops.attention_backward`, its kernels and their tile sizes."""
