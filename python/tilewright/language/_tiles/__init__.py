"""Tiles, tensors and shared buffers, and the operations on them that need no control flow."""
