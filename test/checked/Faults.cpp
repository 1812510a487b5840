// tilewright-faults: misuses the algebra in the way named, for the checked build to catch.
#include "dialect/layout/NamedLayouts.h"
#include "dialect/layout/conversion/Conversion.h"

#include <vector>

using namespace tilewright;

static RegisterLayout row(int64_t extent) {
  return blockedLayout(Shape({extent}), {1}, {kWarpSize}, {1}, {0});
}

int main(int argc, char **argv) {
  llvm::StringRef fault = argc > 1 ? argv[1] : "";
  std::vector<Bits> columns{1, 2};
  ArrayRef<Bits> view(columns);
  if (fault == "freed") {
    columns = std::vector<Bits>();
    kernel(view);
  } else if (fault == "shift") {
    RegisterLayout tooDeep = row(32);
    tooDeep.registers.resize(64);
    matchRegisters(tooDeep, tooDeep, [](Coordinates at) { return at; });
  } else if (fault == "shape") {
    row(0);
  } else if (fault == "outside") {
    row(32).registerOf({32});
  } else if (fault == "optional") {
    return *Span(columns).labelOf(4);
  } else if (fault == "index") {
    compose(columns, {4});
  } else {
    planConversion(row(32), row(fault == "precondition" ? 64 : 32), 4);
  }
}
