#include "dialect/layout/conversion/Conversion.h"

#include "dialect/layout/Precondition.h"

namespace tilewright {

llvm::StringRef nameOf(Route route) {
  constexpr std::array<llvm::StringLiteral, 5> kNames = {"rename", "permute", "shuffle",
                                                         "movmatrix", "shared"};
  return kNames[unsigned(route)];
}

/// Whether the threads that differ only in their first `inner` bits hold, together, all they need.
static bool staysWithin(const ByteLayout &source, const ByteLayout &result, unsigned inner) {
  TILEWRIGHT_EXPECTS(source.threads.size() == result.threads.size());
  Span held(join(source.registers, ArrayRef(source.threads).take_front(inner)));
  for (unsigned i = 0; i < source.threads.size(); ++i)
    if (!held.contains(source.threads[i] ^ result.threads[i]))
      return false;
  return held.containsAll(result.registers);
}

bool staysInThreads(const ByteLayout &source, const ByteLayout &result) {
  return staysWithin(source, result, 0);
}

bool staysInWarps(const ByteLayout &source, const ByteLayout &result) {
  return staysWithin(source, result, kLaneBits);
}

ConversionPlan planConversion(const RegisterLayout &source, const RegisterLayout &result,
                              unsigned elementBytes, const ConversionLimits &limits) {
  TILEWRIGHT_EXPECTS(source.shape == result.shape && source.numWarps() == result.numWarps());
  TILEWRIGHT_EXPECTS(source == source.distinct() && result == result.distinct());
  ByteLayout from(source, elementBytes), to(result, elementBytes);
  unsigned repeats = source.shape.repeats(), warps = source.numWarps();
  std::optional<ConversionPlan> best;
  auto consider = [&](std::optional<ConversionPlan> plan, unsigned times) {
    if (!plan)
      return;
    plan->cost = plan->cost * times;
    plan->cycles = plan->cost.cycles(warps);
    if (!best || plan->cycles < best->cycles)
      best = std::move(plan);
  };

  if (staysInWarps(from, to)) {
    consider(planExchange(from, to), repeats);
    if (staysInThreads(from, to))
      return *best;
    consider(planMovmatrix(from, to), repeats);
    if (limits.budget >= ConversionLimits::kLeastBudget * warps)
      consider(planSharedRoute(from, to, repeats, /*withinWarps=*/true, limits), 1);
  }
  if (!best)
    consider(planSharedRoute(from, to, repeats, /*withinWarps=*/false, limits), 1);
  return *best;
}

SmallVector<SharedRoute::Stage> SharedRoute::schedule() const {
  auto stage = [&](Stage::Kind kind, int64_t round) {
    return Stage{kind, round * piecesPerRound, std::min(pieces, (round + 1) * piecesPerRound)};
  };
  SmallVector<Stage> stages{stage(Stage::Write, 0)};
  for (int64_t round = 0; round < rounds(); ++round) {
    stages.append({{Stage::Barrier}, stage(Stage::Read, round)});
    if (round + 1 == rounds())
      break;
    if (slots == 1)
      stages.push_back({Stage::Barrier});
    stages.push_back(stage(Stage::Write, round + 1));
  }
  return stages;
}

} // namespace tilewright
