// Between registers and rows of bytes, which is how accesses carry their data: a row for each
// thread.
#pragma once

#include "isa/Instructions.h"

namespace sim {

/// Registers that each hold one element of a row.
struct RowOperand {
  Type type;
  std::vector<int> regs;

  explicit RowOperand(const Value &description);
  int size() const { return type.size * int(regs.size()); }

  /// Sets the registers from the rows, extended as the type asks.
  void deliver(const Lanes &x, const ThreadList &threads, const u8 *rows) const;
  /// Then marks the unknown bits.
  void spoil(const Lanes &x, const ThreadList &threads, const u8 *unknownRows,
             const Origin &origin) const;
  void collect(const Lanes &x, const ThreadList &threads, u8 *rows) const;
  /// Gives the origin of the unknown bits, if there are any.
  std::optional<Origin> collectUnknown(const Lanes &x, const ThreadList &threads,
                                       u8 *unknownRows) const;
  /// Checks that there are none.
  void requireKnown(const Lanes &x) const;
};

/// How an atomic, or a reducing copy, combines an old element with its operands.
class Reduction {
public:
  Reduction(const std::string &name, const Type &type);
  /// `flushes` matters only to a sum of f32.
  u64 combine(u64 old, u64 b, u64 c, bool flushes) const;
  /// Applies it to memory, one place after another. `oldRows` may be null, and so may `c`.
  void update(const Lanes &x, const Access &access, Memory &memory, Places places, bool flushes,
              const u8 *b, const u8 *c, u8 *oldRows) const;

private:
  enum Kind { Add, Min, Max, And, Or, Xor, Inc, Dec, Exch, Cas } kind;
  Type type;
};

/// Notes what a strong read saw, so that threads which keep seeing the same give way.
void notePoll(const Part &part, const u8 *rows, int elementSize);

} // namespace sim
