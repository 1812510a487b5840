#include "races/Updates.h"

namespace sim {

const Dependence::Dependents &Dependence::of(int load) {
  if (!known.count(load)) {
    Value answer = host.call("dependents", list(load));
    Reader reader(answer);
    known[load] = {reader.numbers(), reader.flag()};
  }
  return known[load];
}

bool Updates::hasOvertaken(int load, int store, int writer) {
  return writer < warps * kWarp && (lanesThatRan(load, writer / kWarp) >> writer % kWarp & 1) &&
         store >= load && !dependence.of(load).isSteering;
}

bool Updates::isSuspect(int load, int warp) const {
  return std::any_of(suspects.begin(), suspects.end(),
                     [&](const Suspect &s) { return s.load == load && s.warp == warp; });
}

void Updates::suspect(int load, int warp, Fault race) {
  suspects.push_back({load, warp, std::move(race)});
}

void Updates::check(Ledger &ledger) {
  for (const Suspect &suspect : suspects)
    for (int write : dependence.of(suspect.load).writes)
      if (lanesThatRan(write, suspect.warp))
        ledger.raise(suspect.load, -1, false, [&] { return suspect.race; });
}

} // namespace sim
