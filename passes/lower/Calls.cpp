#include "passes/lower/Calls.h"

using namespace mlir;

namespace tilewright::lower {

static LLVM::LLVMFuncOp enclosingFunction(Emitter &b) {
  return b.getInsertionBlock()->getParent()->getParentOfType<LLVM::LLVMFuncOp>();
}

LLVM::LLVMFuncOp declareFunction(Emitter &b, StringRef name, LLVM::LLVMFunctionType type) {
  LLVM::LLVMFuncOp kernel = enclosingFunction(b);
  if (Operation *known = SymbolTable::lookupSymbolIn(kernel->getParentOp(), name))
    return cast<LLVM::LLVMFuncOp>(known);
  return OpBuilder(kernel).create<LLVM::LLVMFuncOp>(b.getLoc(), name, type);
}

Value stringConstant(Emitter &b, StringRef text) {
  LLVM::LLVMFuncOp kernel = enclosingFunction(b);
  StringAttr bytes = b.getStringAttr(text.str() + '\0');
  auto globals = kernel->getBlock()->getOps<LLVM::GlobalOp>();
  auto known =
      llvm::find_if(globals, [&](LLVM::GlobalOp each) { return each.getValueAttr() == bytes; });
  LLVM::GlobalOp global = known != globals.end() ? *known : nullptr;
  if (!global) // A kernel's name starts with a letter, so none clashes with this.
    global = OpBuilder(kernel).create<LLVM::GlobalOp>(
        b.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), bytes.size()), /*isConstant=*/true,
        LLVM::Linkage::Internal, "_text" + std::to_string(llvm::range_size(globals)), bytes,
        /*alignment=*/1, /*addrSpace=*/1);
  return b.create<LLVM::AddrSpaceCastOp>(LLVM::LLVMPointerType::get(b.getContext()),
                                         b.create<LLVM::AddressOfOp>(global).getResult());
}

Value stackSlot(Emitter &b, Type type) {
  // Only what the entry block allocates is part of the frame.
  OpBuilder start = OpBuilder::atBlockBegin(&enclosingFunction(b).front());
  Value one = start.create<LLVM::ConstantOp>(b.getLoc(), b.getI32IntegerAttr(1));
  return start.create<LLVM::AllocaOp>(b.getLoc(), LLVM::LLVMPointerType::get(b.getContext()), type,
                                      one, /*alignment=*/8);
}

} // namespace tilewright::lower
