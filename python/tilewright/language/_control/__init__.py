"""Run-time control flow: rewrites a function's syntax tree, and turns its branches and loops into ops."""
