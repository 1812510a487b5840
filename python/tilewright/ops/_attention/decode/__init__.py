"""Attention for few queries: it packs the heads of a group into one tile, and splits the keys."""
