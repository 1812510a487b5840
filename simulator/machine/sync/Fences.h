// The memory model's release and acquire patterns.
#pragma once

#include "machine/Addresses.h"

namespace sim {

/// What the modifiers of an access ask for.
struct Order {
  bool isStrong = false, releases = false, acquires = false;
  int scope = kCta;

  /// None stands for a weak access.
  explicit Order(const Value &description);
  int flags() const { return isStrong ? kStrong : 0; }
};

/// What a cluster's fences lend to relaxed accesses: a release to later writes, an acquire to
/// earlier reads.
class Fences {
public:
  /// A relaxed wait has seen `vector` released. The threads' next fence of `scope` acquires it.
  void defer(const Lanes &x, const Vector &vector, int scope);
  /// The fences before this point that release.
  std::vector<Release> before(const Lanes &x) const;
  void fence(const Lanes &x, const Order &order);
  void afterRead(const Part &part, const Order &order);
  /// An update (an atomic) passes on what the location had released. A store passes on only its
  /// own.
  void afterWrite(const Part &part, const Order &order, bool isUpdate);
  /// The same, for each word of a stretch that one thread's relaxed operation writes.
  void afterStretch(const Lanes &thread, Memory &memory, i64 start, i64 bytes, const Order &order,
                    bool isUpdate);

private:
  /// What a warp's write releases.
  std::vector<Release> releasedBy(const Lanes &warp, const Order &order) const;

  struct Deferred {
    Crew crew;
    int scope;
    Vector vector;
  };
  struct Latest {
    Release release;
    u32 lanes;
  };

  std::map<std::pair<int, int>, Latest> latest;    ///< By first thread and scope.
  std::map<std::pair<int, i64>, Acquire> unfenced; ///< By thread and list of releases.
  std::vector<Deferred> deferred;
};

} // namespace sim
