// The whole simulation: runs the resident clusters of every rank in rounds, and keeps the time.
//
// A rank starts with one resident cluster. It gets more only while the resident ones wait for
// global memory to change, so memory does not grow with the grid.
#pragma once

#include "machine/Launch.h"

#include <chrono>
#include <random>

namespace sim {

class Machine {
public:
  /// `earlier` are ended simulations of launches that this one may overlap. With a `delay`, it
  /// prints nothing.
  Machine(Host &host, const Value &description, const std::vector<const Program *> &programs,
          std::vector<Machine *> earlier, std::optional<Delay> delay);

  void run();
  Value report() const;
  /// Exchanges what global memory holds with what it held before the run, or the last exchange.
  void exchangeMemory();
  /// Frees all but what `findAccess` needs.
  void shrink();
  /// A remembered access to these bytes of the host whose flags pass the test, and its cluster.
  std::pair<Stamp, int> findAccess(i64 address, int size, const std::function<bool(int)> &test);

  /// A number below `count`: 0, unless the schedule is shuffled.
  size_t choose(size_t count) { return isShuffled && count > 1 ? random() % count : 0; }
  /// Asks Python about the bytes of a tensor map, once.
  const Value &askAboutMap(const char *method, int op, const u8 *map, size_t size);
  i64 readClock() {
    wasClockRead = true;
    return ++nanoseconds;
  }
  /// Call this for each step. Now and then it lets Python show progress, and take a Ctrl-C.
  void breathe() {
    if (!(++breaths % 256))
      takeBreath();
  }

  Host &host;
  const std::vector<Machine *> earlier;
  std::optional<Delay> delay;
  const bool isTrial;
  Ledger ledger;
  Dependence dependence;
  MapReleases mapReleases;

private:
  Reader reader;

public:
  const bool isShuffled, keepsTimeline;
  const i64 stepLimit;
  GlobalMemory memory;
  bool hasTriggered = false; ///< A block has let the next launch start before its own end.
  i64 nanoseconds = 0;
  i64 progress =
      0; ///< Grows whenever something happens that a polling thread might be waiting for.
  /// Room for the rows of one access, and for their unknown bits.
  static constexpr i64 kMostBytes = 256 << 10;
  const Zeros<u8> rows = zeros<u8>(kMostBytes), unknownRows = zeros<u8>(kMostBytes);

private:
  void takeBreath();
  void runLaunch(Launch &launch);
  void admit(Launch &launch);
  void retire(Launch &launch, size_t position);
  u64 fingerprint() const;
  Fault deadlock() const;

  std::mt19937_64 random;
  std::vector<i64> hostTimes;
  const i64 budget; ///< The steps of a launch after which it starts no more clusters.
  std::vector<std::unique_ptr<History>>
      histories; ///< Of the ended clusters that released something.
  std::vector<std::unique_ptr<Launch>> launches;
  std::map<std::pair<int, std::string>, Value> answers;
  bool wasClockRead = false;
  u32 breaths = 0;
  i64 blocksEnded = 0;
  std::chrono::steady_clock::time_point lastBreath = std::chrono::steady_clock::now();
};

} // namespace sim
