// The instructions that move a tile between registers and shared memory.
#ifndef TILEWRIGHT_DIALECT_LAYOUT_CONVERSION_SHAREDACCESS_H
#define TILEWRIGHT_DIALECT_LAYOUT_CONVERSION_SHAREDACCESS_H

#include "dialect/layout/RegisterLayout.h"
#include "dialect/layout/SharedLayout.h"
#include "dialect/layout/conversion/Cost.h"

namespace tilewright {

/// One repeat of a register layout in which every byte counts as an element. The bytes of an
/// element are the lowest register bits, so one algebra serves all element types.
struct ByteLayout {
  Basis registers, threads;

  ByteLayout() = default;
  ByteLayout(Basis registers, Basis threads)
      : registers(std::move(registers)), threads(std::move(threads)) {}
  ByteLayout(const RegisterLayout &layout, unsigned elementBytes);

  ArrayRef<Bits> lanes() const { return ArrayRef(threads).take_front(kLaneBits); }
  ArrayRef<Bits> warps() const { return ArrayRef(threads).drop_front(kLaneBits); }
  unsigned numWarps() const { return bit(warps().size()); }
};

/// The instructions for one repeat of a tile. Register vectors are those of a `ByteLayout`, and
/// addresses are offset bits that count bytes. Instruction `s` of thread `t` uses the address
/// `stepAddress(s) ^ threadAddress(t)`, and its data are the registers `steps(s) ^ bytes(i)`.
struct SharedAccess {
  enum class Form {
    /// `ld.shared` or `st.shared`, of 1 to 16 bytes.
    Vector,
    /// `ldmatrix` or `stmatrix`, of 1, 2 or 4 matrices.
    Matrix,
    /// The same with `.trans`.
    TransposedMatrix,
  };

  Form form = Form::Vector;
  Basis bytes, steps, stepAddress, threadAddress;
  /// Threads with any of these bits hold only copies, and do not store.
  Bits idleThreads = 0;
  /// The passes of one instruction beyond the least possible.
  int64_t conflicts = 0;
  Cost cost;

  unsigned bytesPerThread() const { return bit(bytes.size()); }
  /// "ldmatrix.x4.trans", "st.shared (16 bytes)"
  std::string name(bool isStore) const;
};

struct AccessLimits {
  bool isStore = false;
  /// Whether `ldmatrix` or `stmatrix` may be used.
  bool matrices = true;
  /// Runs of at most 2^widthBits bytes are contiguous and aligned.
  unsigned widthBits = 4;
  /// Address bits that may change at run time, for the whole tile at once.
  Bits swizzleXorBits = 0;
  /// Address bits that must be the same throughout one instruction's registers.
  Bits apartBits = 0;
  /// Thread bits that give each thread a memory of its own.
  Bits privateThreads = 0;
  /// The bytes that each address bit adds, if that is not 2^bit.
  ArrayRef<int64_t> strides = {};
};

/// The cheapest access for a layout whose bases are given as addresses.
SharedAccess planAccess(const ByteLayout &addresses, const AccessLimits &limits);

/// `map`, counting bytes: the bytes of an element become its lowest offset bits.
AddressMap inBytes(const AddressMap &map, unsigned elementBytes);

/// The cheapest access between a tile and a buffer of the same shape. `map` comes from `inBytes`.
SharedAccess planAccess(const RegisterLayout &layout, const AddressMap &map, unsigned elementBytes,
                        bool isStore, bool matrices);

} // namespace tilewright

#endif
