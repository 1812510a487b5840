"""Connects the methods of `Tile` to the functions that do their work, which lie in several layers."""

from tilewright.language._collective import reductions
from tilewright.language._control import calls
from tilewright.language._tiles import arithmetic, convert, debug, shapes
from tilewright.language._tiles.tile import operations

operations.absolute = arithmetic.absolute
operations.binary = arithmetic.binary
operations.bitcast = convert.bitcast
operations.cast = convert.cast
operations.dot = reductions.dot
operations.index = shapes.index
operations.invert = arithmetic.invert
operations.negative = arithmetic.negative
operations.placeholder = debug.placeholder
operations.reshape = shapes.reshape
operations.transpose = shapes.transpose
operations.why_no_truth = calls.why_no_truth
