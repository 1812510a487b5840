// Turns the instructions that Python has decoded into code. Each family adds its builders to a
// table.
//
// A builder reads the operands in the order in which its namesake in tilewright/sim/_isa lists
// them.
#pragma once

#include "machine/Machine.h"

namespace sim {

using Builders = std::map<std::string, Run (*)(Reader &)>;

void addAccesses(Builders &builders);
void addControl(Builders &builders);
void addSynchronisation(Builders &builders);
void addCopies(Builders &builders);
void addFabric(Builders &builders);
void addTensorMaps(Builders &builders);
void addMatrices(Builders &builders);
void addWarpExchanges(Builders &builders);

Program loadProgram(const Value &description);

} // namespace sim
