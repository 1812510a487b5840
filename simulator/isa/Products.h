// The arithmetic of matrix products. They are summed in doubles, and rounded once.
//
// A *tile* is 8 rows by 8 columns of an accumulator. Lane 4g + t of a warp holds columns 2t and 2t
// + 1 of row g, so a tile is two arrays of 32 values: its even columns, and its odd ones.
#pragma once

#include "base/Numbers.h"

namespace sim {

constexpr int kMostDepth = 32;

/// The elements in `size` bytes, a multiple of 32, as floats, which hold each input type exactly.
void widenElements(const Type &type, const u8 *bytes, int size, float *out);

/// Eight columns of B, as a product wants them: for each k, the even columns and then the odd ones.
struct alignas(64) Columns {
  double values[kMostDepth][8];

  /// From [column][k].
  void setFromColumns(const float *first, int depth);
  /// From [k][column], where each k has `stride` columns.
  void setFromRows(const float *first, int depth, int stride);
};

/// Adds the product of eight rows of A, as [row][k], to a tile. A NaN of f32 becomes the GPU's.
void accumulate(const double *a, const Columns &b, int depth, u32 *even, u32 *odd);
void accumulate(const double *a, const Columns &b, int depth, double *even, double *odd);

} // namespace sim
