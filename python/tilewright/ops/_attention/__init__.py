"""Attention: `tw.ops.attention`, its kernel and its tile sizes."""
