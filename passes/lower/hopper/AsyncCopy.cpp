// cp.async: each thread copies the runs of a tile that its pointers name.
#include "passes/analysis/Alignment.h"
#include "passes/lower/Opaque.h"
#include "passes/lower/hopper/Leader.h"
#include "passes/lower/tile/Global.h"
#include "passes/lower/tile/Transfer.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

using namespace mlir;

namespace tilewright::lower {

/// How many of the index bits `run` also count through neighbouring, aligned addresses of `map`.
static unsigned neighbourBits(const AddressMap &map, ArrayRef<Bits> run) {
  for (auto [i, index] : llvm::enumerate(run)) {
    Bits own = bit(i);
    bool isAlone = llvm::count_if(map.columns, [&](Bits column) { return column & own; }) == 1;
    if (image(map.columns, index) != own || map.strides[i] != own || !isAlone ||
        map.swizzleXorBits & own || map.granule % (2 * int64_t(own)))
      return i;
  }
  return run.size();
}

namespace {

class ThreadCopies {
public:
  ThreadCopies(hopper::AsyncCopyOp op, Lowering &b)
      : op(op), b(b), layout(tile::layoutOf(op.getPointers().getType())),
        map(op.getBuffer().getType().getAddresses()),
        size(tile::elementBytes(op.getBuffer().getType().getElementType())) {
    unsigned most = op.getBits().value_or(128) / 8;
    auto inGlobal = [&](Value mask) {
      return b.alignment.vectorRegisters(op.getPointers(), mask, size, most);
    };
    vector = inGlobal(op.getPrefix() ? Value() : op.getMask());
    globalBytes = size << vector.size();
    vector.truncate(neighbourBits(map, compose(layout.registers, vector)));
    bytes = size << vector.size();
    maskVaries = inGlobal(op.getMask()).size() < vector.size();
  }

  LogicalResult check() {
    if (!op.getBits() || 8 * bytes == op.getBits())
      return success();
    InFlightDiagnostic error = op.emitOpError() << "is to move " << *op.getBits()
                                                << " bits a copy, but can move " << 8 * bytes;
    if (globalBytes > bytes)
      return error
             << ": the buffer's layout keeps no more together; widen its swizzle's vector, or "
                "make its fastest dimension the tensor's";
    return error << ": no more are known to be contiguous, aligned, equally masked and in one "
                    "thread; align the address and the strides, or ask for fewer bits";
  }

  void emit() {
    AddressMap byByte = inBytes(map, size);
    auto offsetBits = [&](Bits index) { return image(map.columns, index) * size; };
    SharedAddresses addresses(b, b.buffer(op.getBuffer()), byByte, size,
                              llvm::map_to_vector(layout.threads(), offsetBits));
    SmallVector<SmallVector<unsigned>> runs = registerRuns(op.getPointers().getType(), vector);
    auto target = [&](unsigned reg) {
      return addresses.pointer(
          offsetBits(image(layout.registers, reg & lowBits(layout.registers.size()))),
          byByte.addressOfRepeat(reg >> layout.registers.size()));
    };
    b.when(b.holdsFirstCopy(op.getPointers().getType()), [&] {
      if (bytes >= 4) {
        for (ArrayRef<unsigned> run : runs)
          copy(run, target(run[0]));
        return;
      }
      auto words = llvm::map_to_vector(runs, [&](ArrayRef<unsigned> run) { return load(run); });
      for (auto [run, word] : llvm::zip(runs, words))
        storeWords(b, target(run[0]), word, bytes);
    });
    if (bytes < 4)
      fenceForProducts();
    b.remark(op, "access",
             llvm::json::Object{{"op", "async_copy"},
                                {"bytes", bytes},
                                {"instruction", bytes < 4 ? "ld.global and st.shared" : "cp.async"},
                                {"instructions", runs.size()}});
  }

private:
  /// Fences were placed as if this were a cp.async, which wgmma may read without one.
  void fenceForProducts() {
    auto isFound = [](hopper::WgmmaOp) { return WalkResult::interrupt(); };
    if (!op->getParentOfType<tile::KernelOp>().walk(isFound).wasInterrupted())
      return;
    b.ptx({"fence.proxy.async.shared::cta;"});
    b.remark(op, "fence", llvm::json::Object{{"instruction", "fence.proxy.async.shared::cta"}});
  }

  Value source(unsigned reg) {
    return valueOf(b, b.elements(op.getPointers())[reg], op.getPointers().getType());
  }

  Value isRead(unsigned reg) {
    Value mask = op.getMask();
    return mask ? valueOf(b, b.elements(mask)[reg], mask.getType()) : Value();
  }

  /// The bytes of a run that are read; null for all.
  Value bytesRead(ArrayRef<unsigned> run) {
    if (!op.getMask())
      return {};
    if (!maskVaries)
      return b.select(isRead(run[0]), b.i32(bytes), b.i32(0));
    Value count = b.i32(0);
    for (auto [i, reg] : llvm::enumerate(run))
      count = b.select(isRead(reg), b.i32(int64_t(i + 1) * size), count);
    return count;
  }

  /// PTX has no cache modes here but .ca and .cg, so the others become the nearest L2 policy.
  Value policy() {
    if (std::optional<tile::Eviction> named = op.getEvict())
      return cachePolicy(b, *named);
    tile::CacheMode mode = op.getCache().value_or(tile::CacheMode::Always);
    if (mode == tile::CacheMode::Streaming || mode == tile::CacheMode::LastUse)
      return cachePolicy(b, tile::Eviction::First);
    if (mode != tile::CacheMode::Uncached)
      return {};
    Ptx code{"createpolicy.fractional.L2::evict_unchanged.b64 $0, 1.0;", {b.getI64Type()}};
    code.pure = true;
    return b.ptx(code).front();
  }

  void copy(ArrayRef<unsigned> run, Value to) {
    bool bypassesL1 =
        bytes == 16 && op.getCache().value_or(tile::CacheMode::Always) != tile::CacheMode::Always;
    Value from = source(run[0]), count = bytesRead(run);
    if (Value hint = policy()) {
      // Given a cache hint and a shared address with a uniform part, ptxas 12.8 makes an illegal
      // instruction.
      Value address = opaque(b, b.pure<LLVM::PtrToIntOp>(b.getI32Type(), to));
      b.ptx({llvm::formatv("cp.async.{0}.shared.global.L2::cache_hint [$0], [$1], {1}, $2, $3;",
                           bypassesL1 ? "cg" : "ca", bytes),
             {},
             {address, from, count ? count : b.i32(bytes), hint}});
      return;
    }
    auto memref = [&](Value pointer, int64_t space) {
      return b.memrefAt(pointer, MemRefType::get({bytes}, b.getI8Type(), AffineMap(),
                                                 b.getI64IntegerAttr(space)));
    };
    Value start = b.constant(b.getIndexAttr(0));
    // With no source size the op becomes an intrinsic, which LLVM 19 cannot select for a 32-bit
    // shared address beside a 64-bit global one.
    b.create<nvgpu::DeviceAsyncCopyOp>(
        nvgpu::DeviceAsyncTokenType::get(b.getContext()), memref(to, 3), start, memref(from, 1),
        start, b.getIndexAttr(bytes),
        b.pure<arith::IndexCastOp>(b.getIndexType(), count ? count : b.i32(bytes)),
        bypassesL1 ? b.getUnitAttr() : UnitAttr());
  }

  /// A run too short for cp.async, in the low bytes of an i32.
  Value load(ArrayRef<unsigned> run) {
    auto piece = [&](unsigned reg, unsigned length) {
      return b.ptx({"ld.global" + ptxAccessType(length) + " $0, [$1];",
                    {b.getI32Type()},
                    {source(reg)},
                    {b.i32(0)},
                    isRead(reg)})[0];
    };
    if (!maskVaries)
      return piece(run[0], bytes);
    return b.binary<arith::OrIOp>(piece(run[0], 1), b.binary<arith::ShLIOp>(piece(run[1], 1), 8));
  }

  hopper::AsyncCopyOp op;
  Lowering &b;
  RegisterLayout layout;
  AddressMap map;
  /// The register bits that count through one copy.
  Basis vector;
  unsigned size, bytes, globalBytes;
  bool maskVaries;
};

} // namespace

static LogicalResult lowerAsyncCopy(hopper::AsyncCopyOp op, Lowering &b) {
  ThreadCopies copies(op, b);
  if (failed(copies.check()))
    return failure();
  copies.emit();
  return success();
}

static LogicalResult lowerAsyncCommit(hopper::AsyncCommitOp, Lowering &b) {
  b.create<NVVM::CpAsyncCommitGroupOp>();
  return success();
}

static LogicalResult lowerAsyncWait(hopper::AsyncWaitOp op, Lowering &b) {
  b.create<NVVM::CpAsyncWaitGroupOp>(op.getPending());
  return success();
}

static LogicalResult lowerAsyncArrive(hopper::AsyncArriveOp op, Lowering &b) {
  b.create<NVVM::CpAsyncMBarrierArriveSharedOp>(elementPointer(b, op.getBarriers(), op.getIndex()),
                                                op.getCounted());
  return success();
}

void addAsyncCopyRules(Rules &rules) {
  rules.add(lowerAsyncCopy);
  rules.add(lowerAsyncCommit);
  rules.add(lowerAsyncWait);
  rules.add(lowerAsyncArrive);
}

} // namespace tilewright::lower
