// Emits the instructions of a `SharedAccess`.
#ifndef TILEWRIGHT_PASSES_LOWER_TILE_TRANSFER_H
#define TILEWRIGHT_PASSES_LOWER_TILE_TRANSFER_H

#include "dialect/layout/conversion/SharedAccess.h"
#include "passes/lower/Lowering.h"

namespace tilewright::lower {

/// What the offset bits in the i32 `bits` add to an address. `strides` is empty if bit i adds 2^i.
Value spreadBits(Emitter &b, Value bits, Bits possible, ArrayRef<int64_t> strides);

/// The addresses that a thread uses in one buffer. Offset bits that the thread may set are XORed at
/// run time; the others become the constant in the instruction.
class SharedAddresses {
public:
  /// `map` comes from `inBytes`, and `threadAddress` counts its offset bits.
  SharedAddresses(Lowering &b, Buffer buffer, const AddressMap &map, unsigned elementBytes,
                  ArrayRef<Bits> threadAddress);

  /// The pointer for the further offset bits `own`, plus `more` bytes.
  Value pointer(Bits own, int64_t more) const;

private:
  Lowering &b;
  Value start, threadBits;
  Bits possible;
  SmallVector<int64_t, 24> strides;
};

/// Runs one instruction of `access`. `bytes` are the registers of one repeat. A `predicate` needs
/// the vector form; where it is false, a load leaves `bytes` as they are.
void storeStep(Lowering &b, const SharedAccess &access, Bits step, Value pointer,
               ArrayRef<Byte> bytes, Value predicate = {});
void loadStep(Lowering &b, const SharedAccess &access, Bits step, Value pointer,
              llvm::MutableArrayRef<Byte> bytes, Value predicate = {});

} // namespace tilewright::lower

#endif
