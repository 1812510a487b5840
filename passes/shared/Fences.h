// Proxy fences: only they order a thread's ordinary accesses before those of TMA and wgmma.
#ifndef TILEWRIGHT_PASSES_SHARED_FENCES_H
#define TILEWRIGHT_PASSES_SHARED_FENCES_H

#include "passes/analysis/Buffers.h"

namespace tilewright {

/// Puts a fence between each ordinary access that the async proxy may meet and the next op by which
/// its threads let others go on. The barriers must be in place.
void insertProxyFences(tile::KernelOp kernel);

} // namespace tilewright

#endif
