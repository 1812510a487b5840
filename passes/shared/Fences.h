// Proxy fences: TMA and wgmma see a thread's ordinary writes only after it has run one.
#ifndef TILEWRIGHT_PASSES_SHARED_FENCES_H
#define TILEWRIGHT_PASSES_SHARED_FENCES_H

#include "passes/shared/Buffers.h"

namespace tilewright {

/// Puts a fence between each ordinary write that the async proxy may meet and the next op by which
/// its threads let others go on. The barriers must be in place.
void insertProxyFences(tile::KernelOp kernel);

} // namespace tilewright

#endif
