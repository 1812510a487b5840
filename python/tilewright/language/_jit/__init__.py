"""From a call of a kernel to its launch: specialises, traces, compiles, caches and tunes."""
