// TMA and bulk copies. They go through nvgpu where it can say them, and are inline PTX otherwise.
#include "passes/lower/hopper/Tma.h"

#include "passes/analysis/Holders.h"
#include "passes/lower/tile/Global.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

using namespace mlir;
namespace json = llvm::json;

namespace tilewright::lower {

Boxes boxesOf(tile::SharedType buffer) {
  return llvm::cantFail(planBoxes(buffer.getWholeLayout(), buffer.getShape(),
                                  tile::elementBytes(buffer.getElementType())));
}

Coordinates hardwareOrder(const Boxes &boxes, int64_t rank) {
  int64_t leading = rank - int64_t(boxes.order.size());
  Coordinates order;
  for (int64_t dim : boxes.order)
    order.push_back(leading + dim);
  llvm::append_range(order, rowMajorOrder(leading));
  return order;
}

LogicalResult describeDescriptor(BlockArgument argument, json::Object &entry) {
  auto type = cast<hopper::DescriptorType>(argument.getType());
  auto kernel = cast<tile::KernelOp>(argument.getOwner()->getParentOp());
  Operation *withEdge = nullptr, *without = nullptr;
  bool stores = false;
  llvm::SetVector<Value> holders = holdersOf(argument);
  kernel.walk([&](Operation *op) {
    auto store = dyn_cast<hopper::TmaStoreOp>(op);
    auto load = dyn_cast<hopper::TmaLoadOp>(op);
    if (!store && !load)
      return;
    if (!holders.contains(store ? store.getDescriptor() : load.getDescriptor()))
      return;
    (store && store.getEdge() ? withEdge : without) = op;
    stores |= bool(store);
  });
  if (withEdge && without) {
    InFlightDiagnostic error = withEdge->emitOpError()
                               << "has an edge, so its descriptor stops short of the rows' ends";
    error.attachNote(without->getLoc()) << "give this copy, which has none, another descriptor";
    return error;
  }
  Boxes boxes = boxesOf(type.getTile());
  Coordinates box(type.getRank() - boxes.extents.size(), 1);
  llvm::append_range(box, boxes.extents);
  entry["type"] = "descriptor";
  entry["element"] = llvm::formatv("{0}", type.getTile().getElementType()).str();
  entry["box"] = json::Array(box);
  entry["order"] = json::Array(hardwareOrder(boxes, type.getRank()));
  entry["swizzle"] = boxes.swizzleBytes;
  entry["signed"] = type.getIsSigned();
  entry["nan"] = type.getFillsNan();
  entry["use"] = withEdge ? "store with edge" : stores ? "store" : "load";
  entry["extents"] =
      bool(kernel.getArgAttr(argument.getArgNumber(), hopper::DescriptorType::kExtents));
  return success();
}

void passDescriptorByValue(LLVM::LLVMFuncOp entry, unsigned index) {
  Builder builder(entry);
  entry.setArgAttr(index, "llvm.byval",
                   TypeAttr::get(LLVM::LLVMArrayType::get(builder.getI8Type(), 128)));
  entry.setArgAttr(index, "llvm.align", builder.getI64IntegerAttr(64));
  // Without this, each thread would copy it to local memory, where TMA cannot read it.
  entry.setArgAttr(index, "nvvm.grid_constant", builder.getUnitAttr());
}

namespace {

/// An instruction whose operands, and the modifiers that go with them, are added in turn.
class BulkInstruction {
public:
  explicit BulkInstruction(const Twine &opcode) : opcode(opcode.str()) {}

  BulkInstruction &address(Value pointer) { return add("[" + name(pointer) + "]"); }

  BulkInstruction &tensor(Value descriptor, ValueRange coordinates) {
    std::string text = "[" + name(descriptor) + ", {";
    for (auto [i, coordinate] : llvm::enumerate(coordinates))
      text += (i ? ", " : "") + name(coordinate);
    return add(text + "}]");
  }

  /// Adds nothing for a null value.
  BulkInstruction &value(Value operand, StringRef modifier = "") {
    opcode += operand ? modifier : "";
    return operand ? add(name(operand)) : *this;
  }

  BulkInstruction &modifier(const Twine &text) {
    opcode += text.str();
    return *this;
  }

  void emit(Emitter &b) { b.ptx({opcode + " " + llvm::join(texts, ", ") + ";", {}, operands}); }

private:
  std::string name(Value operand) {
    operands.push_back(operand);
    return ptxOperands(operands.size() - 1, 1);
  }

  BulkInstruction &add(std::string text) {
    texts.push_back(std::move(text));
    return *this;
  }

  std::string opcode;
  SmallVector<std::string> texts;
  SmallVector<Value> operands;
};

/// What a tile's load and its store have in common.
class TensorCopy {
public:
  template <typename Op>
  TensorCopy(Op op, Lowering &b)
      : b(b), boxes(boxesOf(op.getBuffer().getType())), buffer(op.getBuffer()),
        descriptor(b.scalar(op.getDescriptor())), origin(op.getCoordinates()),
        order(hardwareOrder(boxes, int64_t(origin.size()))) {
    b.remark(op, "tma",
             json::Object{{"op", op->getName().stripDialect().str()},
                          {"box", shapeText(boxes.extents)},
                          {"swizzle", boxes.swizzleBytes},
                          {"instructions", boxes.all.size()}});
  }

  /// Upstream's verifier refuses the narrower swizzles.
  bool suitsNvgpu() const { return boxes.swizzleBytes == 0 || boxes.swizzleBytes == 128; }

  Value pointer(const Boxes::Box &box) const {
    return b.sharedPointer(b.buffer(buffer).offset, box.offset);
  }

  SmallVector<Value> coordinates(const Boxes::Box &box) const {
    return llvm::map_to_vector(order, [&](int64_t dim) {
      return b.binary<arith::AddIOp>(b.scalar(origin[dim]), alongTensor(box.origin, dim, 0));
    });
  }

  SmallVector<Value> indices(const Boxes::Box &box) const {
    return llvm::map_to_vector(coordinates(box), [&](Value coordinate) {
      return b.pure<arith::IndexCastOp>(b.getIndexType(), coordinate);
    });
  }

  MemRefType boxType() const {
    auto shape = llvm::map_to_vector(
        llvm::reverse(order), [&](int64_t dim) { return alongTensor(boxes.extents, dim, 1); });
    Type element = cast<tile::SharedType>(buffer.getType()).getElementType();
    return MemRefType::get(shape, b.getIntegerType(8 * tile::elementBytes(element)), AffineMap(),
                           b.getI64IntegerAttr(3));
  }

  Value memref(const Boxes::Box &box) const { return b.memrefAt(pointer(box), boxType()); }

  Lowering &b;
  Boxes boxes;
  Value buffer, descriptor;

private:
  /// The entry of a list by the buffer's dimension for the tensor's dimension `dim`.
  int64_t alongTensor(ArrayRef<int64_t> list, int64_t dim, int64_t leading) const {
    auto skipped = int64_t(origin.size() - list.size());
    return dim < skipped ? leading : list[dim - skipped];
  }

  OperandRange origin;
  Coordinates order;
};

} // namespace

static Value nvgpuDescriptor(Lowering &b, Value pointer, MemRefType box, bool isSwizzled) {
  auto type = nvgpu::TensorMapDescriptorType::get(
      b.getContext(), box,
      isSwizzled ? nvgpu::TensorMapSwizzleKind::SWIZZLE_128B
                 : nvgpu::TensorMapSwizzleKind::SWIZZLE_NONE,
      nvgpu::TensorMapL2PromoKind::L2PROMO_128B, nvgpu::TensorMapOOBKind::OOB_ZERO,
      nvgpu::TensorMapInterleaveKind::INTERLEAVE_NONE);
  return b.pure<UnrealizedConversionCastOp>(type, pointer);
}

static Value nvgpuBarrier(Lowering &b, Value pointer) {
  Attribute space = b.getI64IntegerAttr(3);
  Value memref = b.memrefAt(pointer, MemRefType::get({1}, b.getI64Type(), AffineMap(), space));
  return b.pure<UnrealizedConversionCastOp>(nvgpu::MBarrierGroupType::get(b.getContext(), space),
                                            memref.getDefiningOp()->getOperand(0));
}

/// Null if the op has none.
template <typename Op>
static Value policyOf(Op op, Lowering &b) {
  std::optional<tile::Eviction> named = op.getEvict();
  return named ? cachePolicy(b, *named) : b.scalar(op.getPolicy());
}

constexpr StringLiteral kToShared = ".shared::cluster.global.mbarrier::complete_tx::bytes",
                        kToGlobal = ".global.shared::cta", kHint = ".L2::cache_hint",
                        kMulticast = ".multicast::cluster";

static LogicalResult lowerTmaLoad(hopper::TmaLoadOp op, Lowering &b) {
  std::optional<uint64_t> group = op.getCtaGroup();
  if (failed(b.target.require(op, 90, "TMA")) ||
      (group == 2u && failed(b.target.require(op, 100, "CTA group 2"))))
    return failure();
  if (group == 2u && hopper::clusterSizeAt(op) % 2)
    return op.emitOpError() << "has CTA group 2, which pairs the blocks of a cluster, but that has "
                            << hopper::clusterSizeAt(op) << "; make cluster_size even";
  if (b.target.capability < 100) // Group 1 is all that sm_90 does, and has no spelling there.
    group.reset();
  TensorCopy copy(op, b);
  byLeader(b, [&] {
    Value barrier = elementPointer(b, op.getBarriers(), op.getIndex());
    Value policy = policyOf(op, b), mask = b.scalar(op.getMulticast());
    for (const Boxes::Box &box : copy.boxes.all) {
      if (copy.suitsNvgpu() && !policy && !group) {
        b.create<nvgpu::TmaAsyncLoadOp>(
            copy.memref(box), nvgpuBarrier(b, barrier),
            nvgpuDescriptor(b, copy.descriptor, copy.boxType(), copy.boxes.swizzleBytes),
            copy.indices(box), b.constant(b.getIndexAttr(0)), mask, Value());
        continue;
      }
      BulkInstruction("cp.async.bulk.tensor." + Twine(op.getCoordinates().size()) + "d" + kToShared)
          .address(copy.pointer(box))
          .tensor(copy.descriptor, copy.coordinates(box))
          .address(barrier)
          .value(mask, kMulticast)
          .modifier(group ? ".cta_group::" + std::to_string(*group) : "")
          .value(policy, kHint)
          .emit(b);
    }
  });
  return success();
}

static LogicalResult lowerTmaStore(hopper::TmaStoreOp op, Lowering &b) {
  if (failed(b.target.require(op, 90, "TMA")))
    return failure();
  TensorCopy copy(op, b);
  std::optional<hopper::Reduction> reduce = op.getReduce();
  byLeader(b, [&] {
    Value policy = policyOf(op, b);
    for (const Boxes::Box &box : copy.boxes.all) {
      if (copy.suitsNvgpu() && !policy && !reduce) {
        b.create<nvgpu::TmaAsyncStoreOp>(
            copy.memref(box),
            nvgpuDescriptor(b, copy.descriptor, copy.boxType(), copy.boxes.swizzleBytes),
            copy.indices(box), Value());
        continue;
      }
      BulkInstruction(Twine(reduce ? "cp.reduce" : "cp") + ".async.bulk.tensor." +
                      Twine(op.getCoordinates().size()) + "d" + kToGlobal)
          .modifier(reduce ? "." + stringifyEnum(*reduce).str() + ".tile" : "")
          .modifier(".bulk_group")
          .tensor(copy.descriptor, copy.coordinates(box))
          .address(copy.pointer(box))
          .value(policy, kHint)
          .emit(b);
    }
  });
  if (op.getEdge())
    storeEdge(op, copy.boxes.order.front(), b);
  return success();
}

static LogicalResult lowerDescriptorAt(hopper::DescriptorAtOp op, Lowering &b) {
  Value address = b.pure<LLVM::AddrSpaceCastOp>(LLVM::LLVMPointerType::get(b.getContext()),
                                                b.scalar(op.getAddress()));
  // The fence binds one thread, and any warp may come to lead a role. The host wrote the bytes,
  // so the scope is the system.
  byOneLane(
      b, [&] { b.ptx({"fence.proxy.tensormap::generic.acquire.sys [$0], 128;", {}, {address}}); });
  b.define(op, ValueRange(address));
  return b.target.require(op, 90, "TMA");
}

static LogicalResult lowerDescriptorPrefetch(hopper::DescriptorPrefetchOp op, Lowering &b) {
  auto anyBox = MemRefType::get({16}, b.getI8Type(), AffineMap(), b.getI64IntegerAttr(3));
  byLeader(b, [&] {
    b.create<nvgpu::TmaPrefetchOp>(nvgpuDescriptor(b, b.scalar(op.getDescriptor()), anyBox, false),
                                   Value());
  });
  return b.target.require(op, 90, "TMA");
}

/// Emits `body` for the leader, with the buffer's address and the copy's size, unless that is 0.
template <typename Op>
static LogicalResult lowerBulk(Op op, Lowering &b, function_ref<void(Value, Value)> body) {
  tile::SharedType type = op.getBuffer().getType();
  Value bytes =
      op.getBytes()
          ? b.scalar(op.getBytes())
          : b.i32(Shape(type.getShape()).elements() * tile::elementBytes(type.getElementType()));
  byLeader(b, [&] {
    b.when(op.getBytes() ? b.compare(arith::CmpIPredicate::ne, bytes, b.i32(0)) : Value(),
           [&] { body(b.sharedPointer(b.buffer(op.getBuffer()).offset), bytes); });
  });
  return b.target.require(op, 90, "a bulk copy");
}

static LogicalResult lowerBulkLoad(hopper::BulkLoadOp op, Lowering &b) {
  return lowerBulk(op, b, [&](Value buffer, Value bytes) {
    BulkInstruction("cp.async.bulk" + kToShared)
        .address(buffer)
        .address(b.scalar(op.getAddress()))
        .value(bytes)
        .address(elementPointer(b, op.getBarriers(), op.getIndex()))
        .value(b.scalar(op.getMulticast()), kMulticast)
        .value(policyOf(op, b), kHint)
        .emit(b);
  });
}

static LogicalResult lowerBulkStore(hopper::BulkStoreOp op, Lowering &b) {
  return lowerBulk(op, b, [&](Value buffer, Value bytes) {
    BulkInstruction("cp.async.bulk" + kToGlobal + ".bulk_group")
        .address(b.scalar(op.getAddress()))
        .address(buffer)
        .value(bytes)
        .value(policyOf(op, b), kHint)
        .emit(b);
  });
}

static LogicalResult lowerStoreCommit(hopper::StoreCommitOp op, Lowering &b) {
  byLeader(b, [&] { b.create<NVVM::CpAsyncBulkCommitGroupOp>(); });
  return b.target.require(op, 90, "TMA");
}

/// The other threads have no groups and pass at once, which is cheaper than a branch.
static LogicalResult lowerStoreWait(hopper::StoreWaitOp op, Lowering &b) {
  b.create<NVVM::CpAsyncBulkWaitGroupOp>(op.getPending(),
                                         op.getWritten() ? UnitAttr() : b.getUnitAttr());
  return b.target.require(op, 90, "TMA");
}

static SmallVector<Type> descriptorParts(hopper::DescriptorType type) {
  return {LLVM::LLVMPointerType::get(type.getContext())};
}

void addTmaRules(Rules &rules) {
  rules.addType(descriptorParts);
  rules.add(lowerTmaLoad);
  rules.add(lowerTmaStore);
  rules.add(lowerStorePart);
  rules.add(lowerDescriptorAt);
  rules.add(lowerWriteDescriptor);
  rules.add(lowerDescriptorPrefetch);
  rules.add(lowerBulkLoad);
  rules.add(lowerBulkStore);
  rules.add(lowerStoreCommit);
  rules.add(lowerStoreWait);
}

} // namespace tilewright::lower
