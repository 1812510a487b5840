// Runs instructions that compute registers from registers, and passes unknown bits through them.
#pragma once

#include "isa/Forms.h"

namespace sim {

Run buildPure(const Program &program, std::shared_ptr<const Form> form, Reader &operands);

} // namespace sim
