"""The forward pass for many queries: a persistent kernel that never splits the keys of a tile."""
