"""Reads PTX, and resolves its names. What each instruction means is for `_isa` to say."""
