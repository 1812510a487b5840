// From LLVM IR to PTX.
#ifndef TILEWRIGHT_PASSES_PTX_BACKEND_H
#define TILEWRIGHT_PASSES_PTX_BACKEND_H

#include "llvm/Support/Error.h"

namespace llvm {
class Module;
} // namespace llvm

namespace tilewright {

/// Links what `module` needs of libdevice, optimises it lightly, and gives its PTX for the target
/// of this name. A failure inside LLVM becomes an error too; `module` must then be left alone for
/// good.
llvm::Expected<std::string> compileToPtx(llvm::Module &module, llvm::StringRef target,
                                         llvm::StringRef libdevice, bool fusesFloats);

} // namespace tilewright

#endif
