#include "dialect/layout/Bits.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace tilewright {

Basis compose(ArrayRef<Bits> outer, ArrayRef<Bits> inner) {
  Basis result;
  for (Bits column : inner)
    result.push_back(image(outer, column));
  return result;
}

Basis join(ArrayRef<Bits> first, ArrayRef<Bits> second) {
  Basis result(first);
  result.append(second.begin(), second.end());
  return result;
}

Basis unitVectors(unsigned count) {
  TILEWRIGHT_EXPECTS(count <= 32);
  Basis result;
  for (unsigned i = 0; i < count; ++i)
    result.push_back(bit(i));
  return result;
}

Basis kernel(ArrayRef<Bits> columns) {
  TILEWRIGHT_EXPECTS(columns.size() <= 32);
  Span span;
  Basis result;
  for (unsigned i = 0; i < columns.size(); ++i) {
    if (std::optional<Bits> earlier = span.labelOf(columns[i]))
      result.push_back(*earlier ^ bit(i));
    else
      span.insert(columns[i], bit(i));
  }
  return result;
}

Basis intersect(ArrayRef<Bits> first, ArrayRef<Bits> second) {
  Basis candidates;
  for (Bits relation : kernel(join(second, first)))
    candidates.push_back(image(first, relation >> second.size()));
  Span seen;
  return extend(seen, candidates);
}

Span::Span(ArrayRef<Bits> generators) {
  for (unsigned i = 0; i < generators.size(); ++i)
    insert(generators[i], i < 32 ? bit(i) : 0);
}

Span::Row Span::reduce(Row row) const {
  while (Bits shared = row.vector & pivots) {
    const Row &pivot = rows[llvm::Log2_32(shared)];
    row.vector ^= pivot.vector;
    row.label ^= pivot.label;
  }
  return row;
}

bool Span::insert(Bits vector, Bits label) {
  Row row = reduce({vector, label});
  if (!row.vector)
    return false;
  unsigned top = llvm::Log2_32(row.vector);
  rows[top] = row;
  pivots |= bit(top);
  return true;
}

std::optional<Bits> Span::labelOf(Bits vector) const {
  Row row = reduce({vector, 0});
  if (row.vector)
    return std::nullopt;
  return row.label;
}

Bits Span::project(Bits vector) const { return reduce({vector, 0}).label; }

bool Span::containsAll(ArrayRef<Bits> vectors) const {
  return llvm::all_of(vectors, [&](Bits vector) { return contains(vector); });
}

Basis extend(Span &span, ArrayRef<Bits> candidates) {
  Basis added;
  for (Bits candidate : candidates)
    if (span.insert(candidate))
      added.push_back(candidate);
  return added;
}

} // namespace tilewright
