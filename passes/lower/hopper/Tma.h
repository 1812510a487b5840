// What the rules for TMA share.
#ifndef TILEWRIGHT_PASSES_LOWER_HOPPER_TMA_H
#define TILEWRIGHT_PASSES_LOWER_HOPPER_TMA_H

#include "dialect/layout/Boxes.h"
#include "passes/lower/hopper/Leader.h"

namespace tilewright::lower {

Boxes boxesOf(tile::SharedType buffer);

/// The tensor's dimensions as the hardware counts them, fastest first.
Coordinates hardwareOrder(const Boxes &boxes, int64_t rank);

/// Threads store the elements at the end of each row that the op's descriptor leaves out.
void storeEdge(hopper::TmaStoreOp op, unsigned innerDim, Lowering &b);

LogicalResult lowerStorePart(hopper::StorePartOp op, Lowering &b);
LogicalResult lowerWriteDescriptor(hopper::WriteDescriptorOp op, Lowering &b);

} // namespace tilewright::lower

#endif
