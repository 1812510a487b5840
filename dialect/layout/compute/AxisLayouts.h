// What a layout means for a reduction or a scan along one dimension, the axis.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_AXISLAYOUTS_H
#define TILEWRIGHT_DIALECT_LAYOUT_COMPUTE_AXISLAYOUTS_H

#include "dialect/layout/RegisterLayout.h"

namespace tilewright {

/// As much of a reduction as needs no other warp. Each step joins pairs of groups of elements. The
/// steps are independent vectors along the axis, so no element is counted twice, whatever copies
/// the layout makes.
struct WarpReduction {
  struct Step {
    /// What to XOR into the number of a source register, and into the lane, to find the partner.
    Bits registers = 0, lanes = 0;
    /// Tells the partners apart: 0 or 1 for each register bit, and for each thread bit.
    Basis registerSides, threadSides;
  };

  /// The steps within a thread come first. The axis's odd digit is not among them.
  SmallVector<Step, 8> steps;
  /// What is left, with one element along the axis for each group of warps that differs.
  RegisterLayout rest;
  /// For each register bit of the source, the register bits of `rest` that it becomes.
  Basis restRegisters;

  WarpReduction(const RegisterLayout &source, unsigned axis);

  /// `rest`, with its highest registers dealt out to the lanes that would get copies, in the order
  /// of the steps. Each such step halves the values that later steps must exchange.
  RegisterLayout dealt() const;
};

/// A layout of `partials` in which no warp needs another to finish the reduction. Where the
/// registers allow, that leaves the results in `result`, whose extent along the axis is 1.
RegisterLayout gatheredPartials(const Shape &partials, unsigned axis, const RegisterLayout &result);

/// Whether each digit of the axis is one basis, and no other basis moves along the axis.
bool isScannable(const RegisterLayout &layout, unsigned axis);

/// The layout in which to scan a tile: `layout` itself, unless that is impossible or far dearer.
RegisterLayout scanLayout(const RegisterLayout &layout, unsigned axis);

/// The digits of the axis below the first that counts warps, in a scannable layout.
unsigned digitsInWarp(const RegisterLayout &layout, unsigned axis);

/// For a scan across warps: where the total of each chunk of `digitsInWarp` digits lies at first,
/// and a layout that gives each warp all the totals of its rows.
RegisterLayout chunkTotals(const RegisterLayout &layout, unsigned axis);
RegisterLayout gatheredTotals(const RegisterLayout &layout, unsigned axis);

/// `layout` for a tile of the same rank and other extents. Digits that `shape` lacks become copies,
/// and those that it adds count registers.
RegisterLayout resized(const RegisterLayout &layout, const Shape &shape);

} // namespace tilewright

#endif
