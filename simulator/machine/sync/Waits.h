// Threads that stand at an instruction until someone wakes them.
#pragma once

#include "machine/Lanes.h"

#include <list>

namespace sim {

/// Says what threads wait for: a name in tilewright/sim/_wording/waits.py, and its details.
using Describe = std::function<Value()>;

struct Wait {
  Threads set;
  int pc;
  Describe describe;
};
using Waiting = std::list<Wait>::iterator;

} // namespace sim
