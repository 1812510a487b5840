// Proves a conversion plan by running it. Each byte carries its own name, and moves as the hardware
// moves it; none of the planner's reasoning is used.
#include "dialect/layout/Precondition.h"
#include "dialect/layout/conversion/Conversion.h"

#include "llvm/ADT/STLExtras.h"

#include <vector>

namespace tilewright {
namespace {

using Name = int64_t;
constexpr Name kNothing = -1;

/// Every image of a linear map.
std::vector<Bits> tabulate(ArrayRef<Bits> columns) {
  std::vector<Bits> table(bit(columns.size()));
  for (Bits input = 1; input < table.size(); ++input)
    table[input] = table[input & (input - 1)] ^ columns[llvm::countr_zero(input)];
  return table;
}

/// The bytes in the registers of all threads.
class RegisterFile {
public:
  RegisterFile(const ByteLayout &layout, unsigned repeats)
      : threads(bit(layout.threads.size())), registerBits(layout.registers.size()),
        names(size_t(repeats) * threads << registerBits, kNothing) {}

  static RegisterFile holding(const ByteLayout &layout, unsigned repeats) {
    RegisterFile file(layout, repeats);
    std::vector<Bits> byRegister = tabulate(layout.registers), byThread = tabulate(layout.threads);
    Name *next = file.names.data();
    for (Name repeat = 0; repeat < repeats; ++repeat)
      for (Bits thread : byThread)
        for (Bits reg : byRegister)
          *next++ = repeat << 32 | (thread ^ reg);
    return file;
  }

  Name &at(int64_t repeat, Bits thread, Bits reg) {
    return names[(repeat * threads + thread) << registerBits | reg];
  }

  unsigned threads, registerBits;
  std::vector<Name> names;
};

void run(const Exchange &plan, RegisterFile &source, RegisterFile &result) {
  std::vector<Bits> before = tabulate(plan.before), after = tabulate(plan.after),
                    sourceLane = tabulate(plan.sourceLane),
                    sourceBytes = tabulate(plan.sourceBytes),
                    resultBytes = tabulate(plan.resultBytes);
  for (Bits step = 0; step < bit(plan.resultSteps.size()); ++step) {
    Bits sent = image(plan.sourceSteps, step), received = image(plan.resultSteps, step);
    Bits laneStep = plan.mover == Exchange::Mover::Shuffle ? image(plan.laneSteps, step) : 0;
    for (Bits thread = 0; thread < result.threads; ++thread)
      for (Bits byte = 0; byte < resultBytes.size(); ++byte) {
        Bits lane = thread % kWarpSize, from = byte;
        if (plan.mover == Exchange::Mover::Shuffle) {
          lane = laneStep ^ sourceLane[thread];
        } else if (plan.mover == Exchange::Mover::Transpose) {
          Bits row = lane / 4, column = lane % 4 * 2 + byte / 2;
          lane = column * 4 + row / 2;
          from = row % 2 * 2 + byte % 2;
        }
        Bits sender = thread / kWarpSize * kWarpSize + lane;
        result.at(0, thread, received ^ resultBytes[byte] ^ after[thread]) =
            source.at(0, sender, sent ^ sourceBytes[from] ^ before[sender]);
      }
  }
}

/// For one byte of a thread's data: the thread that gives its address, and the distance from there.
std::pair<Bits, Bits> addressing(SharedAccess::Form form, Bits thread, Bits byte) {
  if (form == SharedAccess::Form::Vector)
    return {thread, byte};
  Bits lane = thread % kWarpSize, row = lane / 4, column = lane % 4 * 2 + byte % 4 / 2;
  if (form == SharedAccess::Form::TransposedMatrix)
    std::swap(row, column);
  return {thread - lane + byte / 4 * 8 + row, column * 2 + byte % 2};
}

class SharedRouteRunner {
public:
  SharedRouteRunner(const SharedRoute &route, unsigned warps)
      : route(route), cells(route.bytes() * (route.withinWarps ? warps : 1)) {}

  Error run(RegisterFile &source, RegisterFile &result) {
    for (SharedRoute::Stage stage : route.schedule()) {
      epoch += stage.kind == SharedRoute::Stage::Barrier;
      bool isStore = stage.kind == SharedRoute::Stage::Write;
      for (int64_t piece = stage.firstPiece; piece < stage.endPiece; ++piece)
        if (const char *fault = move(isStore, piece, isStore ? source : result))
          return formatError("piece {0} of the route through shared memory {1}", piece, fault);
    }
    return Error::success();
  }

private:
  const char *move(bool isStore, int64_t piece, RegisterFile &registers) {
    const SharedAccess &access = isStore ? route.store : route.load;
    std::vector<Bits> threadAddress = tabulate(access.threadAddress),
                      bytes = tabulate(access.bytes);
    unsigned cutBits = route.addressBits - route.pieceBits;
    Bits alignment = access.form == SharedAccess::Form::Vector ? bytes.size() : 16;
    Bits byThread = reach(access.threadAddress) >> route.pieceBits, cut = piece & lowBits(cutBits);
    int64_t start = route.offsetOf(piece);
    for (Bits step = 0; step < bit(access.steps.size()); ++step) {
      Bits stepAddress = image(access.stepAddress, step), first = image(access.steps, step);
      if ((stepAddress >> route.pieceBits ^ cut) & ~byThread)
        continue;
      for (Bits thread = 0; thread < registers.threads; ++thread) {
        if (thread & access.idleThreads ||
            (stepAddress ^ threadAddress[thread]) >> route.pieceBits != cut)
          continue;
        int64_t own = route.withinWarps ? thread / kWarpSize * route.bytes() : 0;
        for (Bits byte = 0; byte < bytes.size(); ++byte) {
          auto [giver, distance] = addressing(access.form, thread, byte);
          int64_t address =
              start + ((stepAddress ^ threadAddress[giver]) & lowBits(route.pieceBits));
          if (address % alignment || address + distance >= route.bytes())
            return "is misaligned or out of bounds";
          Cell &cell = cells[own + address + distance];
          if (cell.written == epoch || (isStore && cell.read == epoch))
            return "lacks a barrier";
          Name &reg = registers.at(piece >> cutBits, thread, first ^ bytes[byte]);
          isStore ? cell.name = reg : reg = cell.name;
          (isStore ? cell.written : cell.read) = epoch;
        }
      }
    }
    return nullptr;
  }

  struct Cell {
    Name name = kNothing;
    int written = -1, read = -1;
  };

  const SharedRoute &route;
  std::vector<Cell> cells;
  int epoch = 0;
};

} // namespace

Error checkConversion(const ConversionPlan &plan, const RegisterLayout &source,
                      const RegisterLayout &result, unsigned elementBytes) {
  TILEWRIGHT_EXPECTS(source.shape == result.shape && source.numWarps() == result.numWarps());
  ByteLayout from(source, elementBytes), to(result, elementBytes);
  unsigned repeats = plan.sharedRoute() ? source.shape.repeats() : 1;
  RegisterFile start = RegisterFile::holding(from, repeats), end(to, repeats);
  if (const SharedRoute *route = plan.sharedRoute()) {
    if (Error error = SharedRouteRunner(*route, source.numWarps()).run(start, end))
      return error;
  } else {
    run(std::get<Exchange>(plan.steps), start, end);
  }

  RegisterFile expected = RegisterFile::holding(to, repeats);
  size_t wrong = std::mismatch(end.names.begin(), end.names.end(), expected.names.begin()).first -
                 end.names.begin();
  if (wrong == end.names.size())
    return Error::success();
  return formatError("register {0} of thread {1} does not get its element",
                     (wrong & lowBits(end.registerBits)) / elementBytes,
                     (wrong >> end.registerBits) % end.threads);
}

} // namespace tilewright
