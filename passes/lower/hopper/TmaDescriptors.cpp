// Descriptors that a kernel makes. One is put together in shared memory and copied to global
// memory, since TMA reads them only there.
#include "passes/lower/hopper/Tma.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace tilewright::lower {

constexpr int64_t kDescriptorBytes = hopper::WriteDescriptorOp::kBytes;

/// The number of the elements' type in `tensormap.replace`. Integers of one or two bytes have no
/// sign there, and fp8 passes as bytes.
static int64_t elementCode(hopper::DescriptorType type) {
  enum : uint8_t { U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, BF16 };
  Type element = type.getTile().getElementType();
  bool isFloat = isa<FloatType>(element), isSigned = type.getIsSigned();
  switch (tile::elementBytes(element)) {
  case 1:
    return U8;
  case 2:
    return element.isBF16() ? BF16 : isFloat ? F16 : U16;
  case 4:
    return isFloat ? F32 : isSigned ? S32 : U32;
  default:
    return isFloat ? F64 : isSigned ? S64 : U64;
  }
}

static Value blockNumber(Lowering &b) {
  Type i32 = b.getI32Type();
  auto step = [&](Value outer, Value extent, Value inner) {
    return b.binary<arith::AddIOp>(b.binary<arith::MulIOp>(outer, extent), inner);
  };
  Value row = step(b.pure<NVVM::BlockIdZOp>(i32, {}), b.pure<NVVM::GridDimYOp>(i32, {}),
                   b.pure<NVVM::BlockIdYOp>(i32, {}));
  return step(row, b.pure<NVVM::GridDimXOp>(i32, {}), b.pure<NVVM::BlockIdXOp>(i32, {}));
}

static Value genericPointer(Lowering &b, Value global) {
  return b.pure<LLVM::AddrSpaceCastOp>(LLVM::LLVMPointerType::get(b.getContext()), global);
}

/// The first of the op's slots that holds no kept descriptor.
static Value freeSlot(hopper::WriteDescriptorOp op, Lowering &b) {
  Type i64 = b.getI64Type();
  auto kept = int64_t(op.getKept().size());
  Value own =
      b.binary<arith::AddIOp>(b.binary<arith::MulIOp>(b.copy(), kept + 1), int64_t(op.getSlot()));
  Value number = b.binary<arith::AddIOp>(
      b.binary<arith::MulIOp>(b.resize(blockNumber(b), i64), int64_t(op.getSlots())),
      b.resize(own, i64));
  Value slot =
      b.advance(b.scalar(op.getScratch()), b.binary<arith::MulIOp>(number, kDescriptorBytes));
  for (int64_t tried = 0; tried < kept; ++tried) {
    Value address = b.pure<LLVM::PtrToIntOp>(i64, genericPointer(b, slot));
    Value isTaken = b.boolean(false);
    for (Value other : op.getKept())
      isTaken = b.binary<arith::OrIOp>(isTaken,
                                       b.compare(arith::CmpIPredicate::eq, address,
                                                 b.pure<LLVM::PtrToIntOp>(i64, b.scalar(other))));
    slot = b.advance(slot, b.select(isTaken, b.integer(kDescriptorBytes, i64), b.zero(i64)));
  }
  return slot;
}

static void fillFields(hopper::WriteDescriptorOp op, Value staging, Value slot, Lowering &b) {
  constexpr int64_t kUnit = 16, kStrideLimit = int64_t(1) << 40;
  hopper::DescriptorType type = op.getType();
  Type i64 = b.getI64Type();
  auto set = [&](const Twine &field, const Twine &operands, Value value = {}) {
    StringRef width = value && value.getType() == i64 ? "b64" : "b32";
    Ptx code{("tensormap.replace.tile." + field + ".shared::cta.b1024." + width + " [$0], " +
              operands + ";")
                 .str(),
             {},
             {staging}};
    if (value)
      code.operands.push_back(value);
    b.ptx(code);
  };
  for (int64_t offset = 0; offset < kDescriptorBytes; offset += kUnit)
    b.ptx({"st.shared.v4.b32 [$0+" + std::to_string(offset) + "], {0, 0, 0, 0};", {}, {staging}});

  Boxes boxes = boxesOf(type.getTile());
  int64_t leading = type.getRank() - int64_t(boxes.extents.size());
  Value address = b.pure<LLVM::PtrToIntOp>(i64, b.scalar(op.getBase()));
  Value past = b.binary<arith::AndIOp>(address, kUnit - 1), strayBits = past;
  Value isEmpty = b.isZero(address);
  set("rank", Twine(type.getRank() - 1));
  Coordinates order = hardwareOrder(boxes, type.getRank());
  for (auto [index, dim] : llvm::enumerate(order)) {
    set("box_dim", Twine(index) + ", " + Twine(dim < leading ? 1 : boxes.extents[dim - leading]));
    set("element_stride", Twine(index) + ", 1");
    Value extent = b.scalar(op.getShape()[dim]);
    set("global_dim", Twine(index) + ", $1", extent);
    isEmpty =
        b.binary<arith::AndIOp>(isEmpty, b.compare(arith::CmpIPredicate::eq, extent, b.i32(1)));
    strayBits = b.binary<arith::OrIOp>(
        strayBits, b.resize(b.compare(arith::CmpIPredicate::slt, extent, b.i32(1)), i64));
    if (index == 0)
      continue;
    Value stride = b.binary<arith::MulIOp>(b.scalar(op.getStrides()[dim]),
                                           tile::elementBytes(type.getTile().getElementType()));
    strayBits =
        b.binary<arith::OrIOp>(strayBits, b.binary<arith::AndIOp>(stride, ~(kStrideLimit - kUnit)));
    set("global_stride", Twine(index - 1) + ", $1", stride);
  }
  // A load touches the address even if its box lies outside. An empty view comes as null with
  // extents of 1, and gets an address that exists.
  address = b.select(isEmpty, b.pure<LLVM::PtrToIntOp>(i64, slot), address);
  // The hardware would drop stray bits, and take an extent of 0 for 2^32. A null address faults.
  set("global_address", "$1", b.select(b.isZero(strayBits), address, past));
  set("elemtype", Twine(elementCode(type)));
  set("interleave_layout", "0");
  set("swizzle_mode", Twine(boxes.swizzleBytes ? trailingZeros(boxes.swizzleBytes / kUnit) : 0));
  set("fill_mode", Twine(int(type.getFillsNan())));
}

LogicalResult lowerWriteDescriptor(hopper::WriteDescriptorOp op, Lowering &b) {
  if (failed(b.target.require(op, 90, "TMA")))
    return failure();
  Value slot = freeSlot(op, b), descriptor = genericPointer(b, slot);
  auto drainTma = [&] {
    b.create<NVVM::CpAsyncBulkCommitGroupOp>();
    b.create<NVVM::CpAsyncBulkWaitGroupOp>(0, b.getUnitAttr());
  };
  byFirstWarp(b, [&] {
    Value staging = b.sharedPointer(b.buffer(op.getStaging()).offset);
    byOneLane(b, [&] { fillFields(op, staging, slot, b); });
    // The previous kernel may have been given the same scratch memory. The comment tells the
    // runtime that this is not the program's own wait.
    if (op->getParentOfType<tile::KernelOp>().getDependentLaunch())
      b.ptx({"griddepcontrol.wait; // for scratch"});
    drainTma(); // Loads too have then read their descriptors.
    b.warpBarrier();
    b.ptx({"tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
           "[$0], [$1], 128;",
           {},
           {slot, staging}});
    b.ptx({"fence.proxy.tensormap::generic.acquire.gpu [$0], 128;", {}, {descriptor}});
    drainTma(); // ptxas 12.8 does not wait for that fence to take effect.
    b.warpBarrier();
  });
  b.define(op, ValueRange(descriptor));
  return success();
}

} // namespace tilewright::lower
