#include "dialect/tile/ops/Verifiers.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tilewright::tile {

constexpr int64_t kMaxPack = 64;
/// The device's printf takes 32 arguments, of which the block's place needs three.
constexpr size_t kMaxPrinted = 29;

void InlinePtxOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getPure())
    return;
  effects.emplace_back(MemoryEffects::Read::get(), GlobalMemory::get());
  effects.emplace_back(MemoryEffects::Write::get(), GlobalMemory::get());
}

unsigned InlinePtxOp::elementsPerRegister(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (!isa<TensorType>(type) || element.isInteger(1))
    return 1;
  return std::clamp<unsigned>(4 / elementBytes(element), 1, getPack());
}

unsigned InlinePtxOp::registersOf(Type type) {
  return isa<TensorType>(type) ? getPack() / elementsPerRegister(type) : 1;
}

static LogicalResult verifyConstraints(InlinePtxOp op, unsigned results, unsigned registers) {
  SmallVector<StringRef> given;
  op.getConstraints()->split(given, ',', -1, /*KeepEmpty=*/false);
  bool valid = given.size() == registers;
  for (auto [position, constraint] : llvm::enumerate(given)) {
    StringRef kind = constraint.trim();
    valid &= kind.consume_front("=") == (position < results);
    kind.consume_front("&");
    valid &= kind.size() == 1 && StringRef("bchrlfd").contains(kind);
  }
  if (valid)
    return success();
  return op.emitOpError() << "has the constraints " << op.getConstraintsAttr() << ", but needs "
                          << results << " such as \"=r\" and then " << registers - results
                          << " such as \"r\", with the letters b, c, h, r, l, f and d";
}

LogicalResult InlinePtxOp::verify() {
  if (getPack() > kMaxPack || !llvm::has_single_bit(getPack()))
    return emitOpError() << "has pack " << int64_t(getPack()) << "; choose a power of two up to "
                         << kMaxPack;
  SmallVector<Type> types(getResultTypes());
  llvm::append_range(types, getOperandTypes());
  if (failed(verifyAlike(*this, types, "tiles")))
    return failure();
  auto isTile = llvm::IsaPred<TensorType>;
  if (llvm::any_of(types, isTile) && !llvm::all_of(getResultTypes(), isTile))
    return emitOpError() << "runs for each element, so it cannot give a scalar; make every result "
                            "a tile";

  auto count = [&](TypeRange range) {
    unsigned total = 0;
    for (Type type : range)
      total += registersOf(type);
    return total;
  };
  unsigned registers = count(types);
  for (StringRef rest = getText(); rest.contains('$');) {
    rest = rest.split('$').second;
    if (rest.consume_front("$"))
      continue;
    StringRef name = rest.take_while(llvm::isAlnum);
    unsigned number = 0;
    if (rest.consumeInteger(10, number) || number >= registers)
      return emitOpError() << "names $" << name << ", but its results and inputs take " << registers
                           << " registers; count them from $0, and write $$ for a dollar sign";
  }
  return getConstraints() ? verifyConstraints(*this, count(getResultTypes()), registers)
                          : success();
}

LogicalResult ExpectOp::verify() {
  // Anything else might end the comment, and so put instructions into the kernel.
  auto isAllowed = [](char c) { return llvm::isAlnum(c) || StringRef(" $,-._").contains(c); };
  if (getRule().empty() || !llvm::all_of(getRule(), isAllowed))
    return emitOpError() << "cannot read the rule " << getRuleAttr()
                         << "; write its name and then its operands, as in \"slot $0, 1, 3\"";
  for (StringRef rest = getRule(); rest.contains('$');) {
    rest = rest.split('$').second;
    StringRef name = rest.take_while(llvm::isAlnum);
    if (unsigned number; name.getAsInteger(10, number) || number >= getNumOperands())
      return emitOpError() << "names $" << name << ", but has " << getNumOperands()
                           << " values; count them from $0";
  }
  return success();
}

Expected<SmallVector<PrintOp::Piece>> PrintOp::parseFormat() {
  SmallVector<Piece> pieces(1);
  for (StringRef rest = getFormat(); !rest.empty();) {
    char next = rest.front();
    if (rest.consume_front("{{") || rest.consume_front("}}")) {
      pieces.back().text += next;
    } else if (next != '{' && next != '}') {
      pieces.back().text += next;
      rest = rest.drop_front();
    } else if (rest.starts_with("{}") || rest.starts_with("{u}") || rest.starts_with("{x}")) {
      pieces.back().style = rest[1] == '}' ? 'd' : rest[1];
      pieces.emplace_back();
      rest = rest.split('}').second;
    } else {
      return formatError("cannot read the format from \"{0}\" on; write {1}, or double the brace",
                         rest, "{}, {u} or {x}");
    }
  }
  return pieces;
}

LogicalResult PrintOp::verify() {
  Expected<SmallVector<Piece>> pieces = parseFormat();
  if (!pieces)
    return report(pieces.takeError(), [&] { return emitOpError(); });
  if (pieces->size() - 1 != getNumOperands())
    return emitOpError() << "has " << getNumOperands() << " values, but its format shows "
                         << pieces->size() - 1 << "; write one {} for each";
  size_t room = kMaxPrinted;
  for (Type type : getOperandTypes())
    room = std::min(room, kMaxPrinted - extentsOf(type).size());
  if (getNumOperands() > room)
    return emitOpError() << "has " << getNumOperands() << " values, but a line holds " << room
                         << "; print them in parts";
  return verifyAlike(*this, getOperandTypes(), "tiles");
}

} // namespace tilewright::tile
