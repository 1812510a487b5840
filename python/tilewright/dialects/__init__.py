"""Our dialects on MLIR's Python bindings: `from tilewright.dialects import tile`.

Call `tw.register(context)` before building their ops. The op classes are generated from the ODS files.
"""
