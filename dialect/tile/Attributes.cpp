// Parsing, printing and checking the parameters of the layout attributes.
#include "dialect/tile/Attributes.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tilewright::tile {

static FailureOr<SmallVector<int64_t>> parseList(AsmParser &parser) {
  SmallVector<int64_t> values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&] { return parser.parseInteger(values.emplace_back()); }))
    return failure();
  return values;
}

static FailureOr<SmallVector<DenseI64ArrayAttr>> parseBases(AsmParser &parser) {
  SmallVector<DenseI64ArrayAttr> bases;
  auto parseBasis = [&]() -> ParseResult {
    FailureOr<SmallVector<int64_t>> basis = parseList(parser);
    if (failed(basis))
      return failure();
    bases.push_back(DenseI64ArrayAttr::get(parser.getContext(), *basis));
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseBasis))
    return failure();
  return bases;
}

static void printBases(AsmPrinter &printer, ArrayRef<DenseI64ArrayAttr> bases) {
  printer << "[";
  llvm::interleaveComma(bases, printer,
                        [&](DenseI64ArrayAttr basis) { printer << listText(basis.asArrayRef()); });
  printer << "]";
}

} // namespace tilewright::tile

#include "dialect/tile/AttrInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/tile/Attributes.cpp.inc"

namespace tilewright::tile {

void TileDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/tile/Attributes.cpp.inc"
      >();
}

LogicalResult report(Error error, ErrorEmitter emitError) {
  if (!error)
    return success();
  return emitError() << llvm::toString(std::move(error));
}

constexpr int64_t kMaxParameter = 1 << 16;
constexpr unsigned kMaxRegisterBases = 24;

static bool isSize(int64_t value) {
  return value > 0 && value <= kMaxParameter && llvm::has_single_bit(uint64_t(value));
}

static LogicalResult verifySize(ErrorEmitter emitError, StringRef name, int64_t value) {
  if (isSize(value))
    return success();
  return emitError() << name << " = " << value << " must be a power of two from 1 to "
                     << kMaxParameter;
}

static LogicalResult verifySizes(ErrorEmitter emitError, StringRef name, ArrayRef<int64_t> sizes,
                                 size_t rank) {
  if (sizes.size() != rank)
    return emitError() << name << " = " << listText(sizes) << " has " << sizes.size()
                       << " entries, but the layout has rank " << rank
                       << "; give one for each dimension";
  if (!llvm::all_of(sizes, isSize))
    return emitError() << name << " = " << listText(sizes) << " must hold powers of two from 1 to "
                       << kMaxParameter << "; an odd factor belongs in the tile's shape";
  return success();
}

static LogicalResult verifyRank(ErrorEmitter emitError, size_t rank) {
  if (rank >= 1 && rank <= Shape::kMaxRank)
    return success();
  return emitError() << "a layout has 1 to " << Shape::kMaxRank << " dimensions, but this one has "
                     << rank;
}

/// The product of sizes that `verifySizes` accepted, saturating.
static uint64_t saturatingProduct(ArrayRef<int64_t> sizes) {
  uint64_t result = 1;
  for (int64_t size : sizes)
    result = llvm::SaturatingMultiply(result, uint64_t(size));
  return result;
}

static LogicalResult verifyWarps(ErrorEmitter emitError, ArrayRef<int64_t> warps, size_t rank) {
  if (failed(verifySizes(emitError, "warpsPerCTA", warps, rank)))
    return failure();
  if (saturatingProduct(warps) > kMaxWarps)
    return emitError() << "warpsPerCTA = " << listText(warps) << " makes "
                       << saturatingProduct(warps) << " warps, but a block has at most "
                       << kMaxWarps << "; use fewer";
  return success();
}

LogicalResult BlockedAttr::verify(ErrorEmitter emitError, ArrayRef<int64_t> registers,
                                  ArrayRef<int64_t> lanes, ArrayRef<int64_t> warps,
                                  ArrayRef<int64_t> order) {
  size_t rank = registers.size();
  if (failed(verifyRank(emitError, rank)) ||
      failed(verifySizes(emitError, "sizePerThread", registers, rank)) ||
      failed(verifySizes(emitError, "threadsPerWarp", lanes, rank)) ||
      failed(verifyWarps(emitError, warps, rank)))
    return failure();
  if (saturatingProduct(registers) > kMaxParameter)
    return emitError() << "sizePerThread = " << listText(registers) << " gives a thread more than "
                       << kMaxParameter << " elements; use a smaller block";
  if (saturatingProduct(lanes) != kWarpSize)
    return emitError() << "threadsPerWarp = " << listText(lanes) << " makes "
                       << saturatingProduct(lanes)
                       << " threads, but a warp has 32; choose entries whose product is 32";
  return report(checkOrder(order, rank), emitError);
}

LogicalResult MmaAttr::verify(ErrorEmitter emitError, int64_t version, ArrayRef<int64_t> warps,
                              ArrayRef<int64_t> instruction) {
  if (version == 1)
    return emitError() << "MMA version 1 is Volta's layout, which Tilewright does not support; use "
                          "version 2 (mma.sync) or version 3 (wgmma)";
  if (version != 2 && version != 3)
    return emitError() << "MMA version " << version
                       << " is unknown; use version 2 (mma.sync) or version 3 (wgmma)";
  bool batched = warps.size() == 3;
  if (failed(verifyWarps(emitError, warps, batched ? 3 : 2)))
    return failure();
  if (version == 2) {
    Coordinates expected = batched ? Coordinates{1, 16, 8} : Coordinates{16, 8};
    if (instruction != ArrayRef(expected))
      return emitError() << "MMA version 2 of rank " << warps.size()
                         << " has instrShape = " << listText(expected) << ", not "
                         << listText(instruction);
    return success();
  }
  if (instruction.size() != 3 || instruction[0] != 16 || instruction[1] < 8 ||
      instruction[1] > 256 || instruction[1] % 8 || !isSize(instruction[2]))
    return emitError() << "MMA version 3 has instrShape = [16, N, K], with N a multiple of 8 up to "
                          "256 and K a power of two, not "
                       << listText(instruction);
  return success();
}

LogicalResult DotOperandAttr::verify(ErrorEmitter emitError, int64_t operand, Attribute parent,
                                     int64_t kWidth) {
  if (operand != 0 && operand != 1)
    return emitError() << "opIdx = " << operand << " must be 0 (operand A) or 1 (operand B)";
  if (auto blocked = llvm::dyn_cast<BlockedAttr>(parent); blocked && blocked.getRank() >= 2) {
    if (kWidth != 0)
      return emitError() << "kWidth = " << kWidth << " needs an MMA parent; leave it out";
    return success();
  }
  auto mma = llvm::dyn_cast<MmaAttr>(parent);
  if (!mma)
    return emitError() << "the parent of a dot operand must be an MMA layout or a blocked layout "
                          "of rank 2 or more, not "
                       << parent;
  if (mma.getVersion() == 3 && operand == 1)
    return emitError() << "wgmma (MMA version 3) reads operand B from shared memory, so it has no "
                          "register layout; put B in a shared buffer";
  return verifySize(emitError, "kWidth", kWidth);
}

LogicalResult SliceAttr::verify(ErrorEmitter emitError, int64_t dim, Attribute parent) {
  auto layout = llvm::dyn_cast<RegisterLayoutAttr>(parent);
  if (!layout || layout.getRank() < 2)
    return emitError() << "the parent of a slice must be a register layout of rank 2 or more, not "
                       << parent;
  if (dim < 0 || dim >= layout.getRank())
    return emitError() << "dim = " << dim << " is not a dimension of the parent, which has rank "
                       << layout.getRank() << "; choose 0 to " << layout.getRank() - 1;
  return success();
}

static LogicalResult verifyBases(ErrorEmitter emitError, StringRef name,
                                 ArrayRef<DenseI64ArrayAttr> bases, size_t rank, size_t most) {
  if (bases.size() > most)
    return emitError() << "there are " << bases.size() << " " << name << " bases, but at most "
                       << most << " are possible; remove some";
  for (ArrayRef<int64_t> basis : bases) {
    if (basis.size() != rank)
      return emitError() << "the " << name << " basis " << listText(basis) << " has "
                         << basis.size() << " coordinates, but the layout has rank " << rank
                         << "; give one for each dimension";
    if (llvm::any_of(basis, [](int64_t at) { return at < 0 || at >= Shape::kMaxElements; }))
      return emitError() << "the " << name << " basis " << listText(basis)
                         << " lies outside every tile; coordinates run from 0 to "
                         << Shape::kMaxElements - 1;
  }
  return success();
}

LogicalResult LinearAttr::verify(ErrorEmitter emitError, ArrayRef<DenseI64ArrayAttr> registers,
                                 ArrayRef<DenseI64ArrayAttr> lanes,
                                 ArrayRef<DenseI64ArrayAttr> warps) {
  if (lanes.size() != kLaneBits)
    return emitError()
           << "there are " << lanes.size()
           << " lane bases, but a warp's 32 lanes need 5; a basis of zeros makes copies";
  size_t rank = lanes.front().size();
  return failure(failed(verifyRank(emitError, rank)) ||
                 failed(verifyBases(emitError, "register", registers, rank, kMaxRegisterBases)) ||
                 failed(verifyBases(emitError, "lane", lanes, rank, kLaneBits)) ||
                 failed(verifyBases(emitError, "warp", warps, rank, trailingZeros(kMaxWarps))));
}

LogicalResult SwizzledAttr::verify(ErrorEmitter emitError, int64_t vec, int64_t perPhase,
                                   int64_t maxPhase, ArrayRef<int64_t> order) {
  return failure(failed(verifySize(emitError, "vec", vec)) ||
                 failed(verifySize(emitError, "perPhase", perPhase)) ||
                 failed(verifySize(emitError, "maxPhase", maxPhase)) ||
                 failed(verifyRank(emitError, order.size())) ||
                 failed(report(checkOrder(order, order.size()), emitError)));
}

LogicalResult MmaSharedAttr::verify(ErrorEmitter emitError, int64_t swizzle, int64_t bits, bool) {
  if (!llvm::is_contained({0, 32, 64, 128}, swizzle))
    return emitError() << "swizzlingByteWidth = " << swizzle << " must be 0, 32, 64 or 128";
  if (!llvm::is_contained({8, 16, 32, 64}, bits))
    return emitError() << "elementBitWidth = " << bits << " must be 8, 16, 32 or 64";
  return success();
}

LogicalResult SharedLinearAttr::verify(ErrorEmitter emitError, ArrayRef<DenseI64ArrayAttr> bases) {
  if (bases.empty())
    return success();
  size_t rank = bases.front().size();
  return failure(
      failed(verifyRank(emitError, rank)) ||
      failed(verifyBases(emitError, "offset", bases, rank, trailingZeros(Shape::kMaxElements))));
}

} // namespace tilewright::tile
