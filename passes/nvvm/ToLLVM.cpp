#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Rewrite/PatternApplicator.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace tilewright {
#define GEN_PASS_DEF_LOWERTOLLVM
#include "passes/nvvm/Passes.h.inc"

/// Upstream calls libdevice for only some math, and leaves the rest to intrinsics for which the
/// NVPTX back end has no code.
static void callLibdevice(Operation *op, StringRef name) {
  OpBuilder builder(op);
  Type type = op->getResult(0).getType();
  std::string symbol = ("__nv_" + name + (type.isF32() ? "f" : "")).str();
  auto device = op->getParentOfType<gpu::GPUModuleOp>();
  auto callee = device.lookupSymbol<LLVM::LLVMFuncOp>(symbol);
  if (!callee)
    callee = OpBuilder::atBlockBegin(device.getBody())
                 .create<LLVM::LLVMFuncOp>(
                     op->getLoc(), symbol,
                     LLVM::LLVMFunctionType::get(type, llvm::to_vector(op->getOperandTypes())));
  op->replaceAllUsesWith(builder.create<LLVM::CallOp>(op->getLoc(), callee, op->getOperands()));
  op->erase();
}

/// libdevice's name for an op on floats: that of C, with which the math dialect mostly agrees.
static std::optional<StringRef> libdeviceName(Operation *op) {
  if (isa<arith::RemFOp>(op))
    return "fmod";
  if (!isa_and_present<math::MathDialect>(op->getDialect()) ||
      !isa<Float32Type, Float64Type>(op->getResult(0).getType()))
    return std::nullopt;
  if (auto power = dyn_cast<math::FPowIOp>(op))
    return power.getRhs().getType().isInteger(32) ? std::optional<StringRef>("powi") : std::nullopt;
  return llvm::StringSwitch<StringRef>(op->getName().stripDialect())
      .Case("absf", "fabs")
      .Case("powf", "pow")
      .Case("roundeven", "rint")
      .Default(op->getName().stripDialect());
}

/// For a cp.async that reads all of its bytes or none, the condition for all; else null. nvgpu
/// gives the size as `elements * 8 >> 3`.
static Value conditionOfCopy(NVVM::CpAsyncOp copy) {
  Value size;
  APInt bits, shift;
  if (!copy.getCpSize() ||
      !matchPattern(copy.getCpSize(), m_Op<LLVM::LShrOp>(m_Op<LLVM::MulOp>(m_ConstantInt(&bits),
                                                                           matchers::m_Any(&size)),
                                                         m_ConstantInt(&shift))) ||
      bits != 8 || shift != 3)
    return {};
  while (isa_and_present<LLVM::TruncOp, UnrealizedConversionCastOp, arith::IndexCastOp>(
             size.getDefiningOp()) &&
         size.getDefiningOp()->getNumOperands() == 1)
    size = size.getDefiningOp()->getOperand(0);
  auto choice = size.getDefiningOp<arith::SelectOp>();
  APInt all;
  bool isWhole = choice && matchPattern(choice.getTrueValue(), m_ConstantInt(&all)) &&
                 all == copy.getSize() && matchPattern(choice.getFalseValue(), m_Zero());
  return isWhole ? choice.getCondition() : Value();
}

/// The GPU's instruction takes a predicate. From a size, ptxas gets that back in three more
/// instructions for each copy, which delay the next product of a pipelined loop.
static void predicateCopy(NVVM::CpAsyncOp copy) {
  Value condition = conditionOfCopy(copy);
  if (!condition)
    return;
  std::string text =
      llvm::formatv("{{ .reg .pred ignore; not.pred ignore, $2; cp.async.{0}.shared.global [$0], "
                    "[$1], {1}, ignore; }",
                    NVVM::stringifyLoadCacheModifierKind(copy.getModifier()), copy.getSize());
  OpBuilder(copy).create<LLVM::InlineAsmOp>(
      copy.getLoc(), TypeRange(), ValueRange{copy.getDst(), copy.getSrc(), condition}, text,
      "r,l,b",
      /*has_side_effects=*/true, /*is_align_stack=*/false, nullptr, nullptr);
  copy.erase();
}

/// Turns loops and branches into blocks. Each splits its block and moves all that follows it, so
/// the last goes first: in the order of a conversion, time and memory are quadratic.
static void makeBlocks(gpu::GPUModuleOp device) {
  // Upstream's patterns read ops that they have erased, as a conversion allows.
  struct Rewriter : PatternRewriter {
    explicit Rewriter(MLIRContext *context) : PatternRewriter(context) {}
    void eraseOp(Operation *op) override { erased.push_back(op); }
    SmallVector<Operation *> erased;
  } rewriter(device.getContext());
  RewritePatternSet patterns(device.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  FrozenRewritePatternSet frozen(std::move(patterns));
  PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();
  SmallVector<Operation *> owners;
  device.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation *op) {
    if (op->getNumRegions())
      owners.push_back(op);
  });
  for (Operation *op : owners) {
    (void)applicator.matchAndRewrite(op, rewriter); // The conversion reports any that is left.
    for (Operation *erased : std::exchange(rewriter.erased, {}))
      erased->erase();
  }
}

namespace {
struct LowerToLLVM : impl::LowerToLLVMBase<LowerToLLVM> {
  void runOnOperation() override {
    gpu::GPUModuleOp device = getOperation();
    device.walk([](Operation *op) {
      if (std::optional<StringRef> name = libdeviceName(op))
        callLibdevice(op, *name);
      else if (auto copy = dyn_cast<NVVM::CpAsyncOp>(op))
        predicateCopy(copy);
    });

    makeBlocks(device);

    LLVMTypeConverter types(&getContext());
    RewritePatternSet patterns(&getContext());
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    arith::populateCeilFloorDivExpandOpsPatterns(patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    populateNVVMToLLVMConversionPatterns(patterns);
    populateMathToLLVMConversionPatterns(types, patterns);

    LLVMConversionTarget target(getContext());
    target.addLegalOp<gpu::GPUModuleOp, gpu::ModuleEndOp>();
    target.addDynamicallyLegalDialect<NVVM::NVVMDialect>([](Operation *op) {
      auto builder = dyn_cast<NVVM::BasicPtxBuilderInterface>(op);
      return !builder || builder.hasIntrinsic();
    });
    target.addIllegalOp<math::FPowIOp>();
    if (failed(applyFullConversion(device, target, std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace

} // namespace tilewright
