#include "dialect/layout/conversion/SharedAccess.h"

#include "dialect/layout/Precondition.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {

ByteLayout::ByteLayout(const RegisterLayout &layout, unsigned elementBytes)
    : registers(unitVectors(trailingZeros(elementBytes))) {
  TILEWRIGHT_EXPECTS(llvm::has_single_bit(elementBytes) && layout.lanes.size() == kLaneBits);
  for (Bits index : layout.registers)
    registers.push_back(index * elementBytes);
  for (Bits index : layout.threads())
    threads.push_back(index * elementBytes);
}

std::string SharedAccess::name(bool isStore) const {
  if (form == Form::Vector)
    return llvm::formatv("{0}.shared ({1} bytes)", isStore ? "st" : "ld", bytesPerThread());
  return llvm::formatv("{0}matrix.x{1}{2}", isStore ? "st" : "ld", bytesPerThread() / 4,
                       form == Form::TransposedMatrix ? ".trans" : "");
}

namespace {

constexpr unsigned kBankBits = 7; // 32 banks of 4 bytes.

class AccessPlanner {
public:
  AccessPlanner(const ByteLayout &addresses, const AccessLimits &limits)
      : layout(addresses), limits(limits), registerAt(addresses.registers) {
    if (!limits.isStore)
      return;
    Span stored = registerAt;
    for (unsigned i = 0; i < layout.threads.size(); ++i)
      if (!(limits.privateThreads & bit(i)) && !stored.insert(layout.threads[i])) {
        idle |= bit(i);
        layout.threads[i] = 0;
      }
  }

  SharedAccess best() {
    for (unsigned width = limits.widthBits + 1; width-- > 0 && !chosen;)
      tryVector(width);
    if (limits.matrices && limits.widthBits == 4 && !(idle & lowBits(kLaneBits)) &&
        !(limits.swizzleXorBits & lowBits(4))) {
      tryMatrix();
      tryTransposedMatrix();
    }
    return *chosen;
  }

private:
  /// Starts an access whose lowest `count` address bits lie in registers. The steps get no part in
  /// those bits.
  std::optional<SharedAccess> begin(SharedAccess::Form form, unsigned count) const {
    SharedAccess access;
    access.form = form;
    access.idleThreads = idle;
    Span taken;
    for (unsigned position = 0; position < count; ++position) {
      std::optional<Bits> reg = registerAt.labelOf(bit(position));
      if (!reg)
        return std::nullopt;
      access.bytes.push_back(*reg);
      taken.insert(*reg);
    }
    for (Bits reg : extend(taken, unitVectors(layout.registers.size())))
      access.steps.push_back(reg ^ image(access.bytes, addressOf(reg) & lowBits(count)));
    return access;
  }

  Bits addressOf(Bits reg) const { return image(layout.registers, reg); }

  void tryVector(unsigned width) {
    std::optional<SharedAccess> access = begin(SharedAccess::Form::Vector, width);
    if (!access || (reach(layout.threads) | limits.swizzleXorBits) & lowBits(width))
      return;
    access->threadAddress = layout.threads;
    // A pass serves as many lanes as fit in 128 bytes.
    unsigned lanes = std::min(kLaneBits, kBankBits - width);
    finish(*access, layout.lanes().take_front(lanes), bit(kLaneBits - lanes));
  }

  /// A lane holds four bytes of a 16-byte row, and four lanes in a row hold all of it.
  void tryMatrix() {
    ArrayRef<Bits> lanes = layout.lanes();
    if (lanes[0] != 4 || lanes[1] != 8)
      return;
    if (std::optional<SharedAccess> access = begin(SharedAccess::Form::Matrix, 2))
      finishMatrix(*access, lanes.drop_front(2));
  }

  /// A lane holds two bytes from each of two rows. Eight lanes, four apart, hold all of both.
  void tryTransposedMatrix() {
    ArrayRef<Bits> lanes = layout.lanes();
    if (lanes[2] != 2 || lanes[3] != 4 || lanes[4] != 8)
      return;
    std::optional<SharedAccess> start = begin(SharedAccess::Form::TransposedMatrix, 1);
    for (unsigned i = 0; start && i < start->steps.size(); ++i) {
      Bits half = start->steps[i];
      if (addressOf(half) & limits.apartBits)
        continue;
      SharedAccess access = *start;
      access.bytes.push_back(half);
      access.steps.erase(access.steps.begin() + i);
      finishMatrix(access, {addressOf(half), lanes[0], lanes[1]});
    }
  }

  /// Lane `8q + r` gives the address of row `r` of matrix `q`.
  void finishMatrix(SharedAccess access, ArrayRef<Bits> rows) {
    if ((reach(rows) | reach(layout.warps()) | reach(compose(layout.registers, access.steps))) &
        lowBits(4))
      return;
    access.threadAddress.assign(rows.begin(), rows.end());
    llvm::erase_if(access.steps, [&](Bits step) {
      if (access.bytes.size() == 4 || addressOf(step) & limits.apartBits)
        return false;
      access.bytes.push_back(step);
      access.threadAddress.push_back(addressOf(step));
      return true;
    });
    access.threadAddress.resize(kLaneBits);
    llvm::append_range(access.threadAddress, layout.warps());
    finish(access, rows, access.bytesPerThread() / 4);
  }

  /// The most words that the addresses spanned by `together` put in one bank. With an odd stride
  /// this is an estimate, for sums of strides then carry.
  int64_t conflictDegree(ArrayRef<Bits> together) const {
    Basis banks;
    for (unsigned i = 0; i < 32; ++i)
      banks.push_back((i < limits.strides.size() ? limits.strides[i] : bit(i)) & 0x7c);
    Span words, usedBanks;
    for (Bits address : together) {
      words.insert(address >> 2);
      usedBanks.insert(image(banks, address));
    }
    return bit(words.rank() - std::min(words.rank(), usedBanks.rank()));
  }

  void finish(SharedAccess access, ArrayRef<Bits> together, int64_t leastPasses) {
    access.stepAddress = compose(layout.registers, access.steps);
    int64_t passes = leastPasses * conflictDegree(together);
    int64_t words = std::max(1u, access.bytesPerThread() / 4);
    access.conflicts = passes - leastPasses;
    access.cost = Cost{passes, 1, words * repackingCost(access.bytes)} * bit(access.steps.size());
    unsigned warps = layout.numWarps();
    if (!chosen || access.cost.cycles(warps) < chosen->cost.cycles(warps))
      chosen = std::move(access);
  }

  ByteLayout layout;
  const AccessLimits &limits;
  Span registerAt;
  Bits idle = 0;
  std::optional<SharedAccess> chosen;
};

} // namespace

SharedAccess planAccess(const ByteLayout &addresses, const AccessLimits &limits) {
  TILEWRIGHT_EXPECTS(addresses.threads.size() >= kLaneBits && limits.widthBits <= 4);
  return AccessPlanner(addresses, limits).best();
}

AddressMap inBytes(const AddressMap &map, unsigned elementBytes) {
  TILEWRIGHT_EXPECTS(llvm::has_single_bit(elementBytes));
  AddressMap bytes{
      map.shape, {}, {}, {}, map.swizzleXorBits * elementBytes, map.granule * elementBytes};
  for (Bits column : map.columns)
    bytes.columns.push_back(column * elementBytes);
  llvm::append_range(bytes.strides, unitVectors(trailingZeros(elementBytes)));
  for (int64_t stride : map.strides)
    bytes.strides.push_back(stride * elementBytes);
  for (int64_t stride : map.oddStrides)
    bytes.oddStrides.push_back(stride * elementBytes);
  return bytes;
}

/// The widest aligned runs of bytes that the strides of `map` leave whole, as a power of two.
static unsigned widestRun(const AddressMap &map) {
  unsigned width = std::min(4u, trailingZeros(map.granule));
  for (int64_t stride : map.oddStrides)
    width = std::min(width, trailingZeros(stride));
  for (unsigned i = 0; i < map.strides.size(); ++i)
    if (map.strides[i] != bit(i))
      width = std::min({width, i, trailingZeros(map.strides[i])});
  return width;
}

SharedAccess planAccess(const RegisterLayout &layout, const AddressMap &map, unsigned elementBytes,
                        bool isStore, bool matrices) {
  TILEWRIGHT_EXPECTS(layout.shape == map.shape);
  ByteLayout bytes(layout, elementBytes);
  Basis toAddress = join(unitVectors(trailingZeros(elementBytes)), map.columns);
  AccessLimits limits{isStore, matrices, widestRun(map), map.swizzleXorBits};
  limits.strides = map.strides;
  return planAccess({compose(toAddress, bytes.registers), compose(toAddress, bytes.threads)},
                    limits);
}

} // namespace tilewright
