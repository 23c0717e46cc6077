// A device's snapshots. One relies on its part until it is secured, which claims pieces in staging.
//
// They have no identity, since a kernel that has kept a pointer writes unseen. So an unchanged
// tensor crosses the link again, and its checksums show that it need not be written.
#include <atomic>

#include "tierline/offload/device/device_tier.h"

namespace tierline {

class DeviceTier::Frozen final : public Snapshot {
 public:
  // These two are called under the lock.
  Frozen(DeviceTier& tier, PartId part, Bytes offset, Bytes size)
      : tier_(tier),
        part_(part),
        offset_(offset),
        size_(size),
        listed_(tier.unsecured_.emplace(part, this)) {}

  void secure() {
    if (secured_) return;
    tier_.start_watching_host();
    pieces_ = tier_.staging_.claim(part_, offset_, size_);
    tier_.unsecured_.erase(listed_);
    secured_ = true;
  }

  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen() override {
    const auto locked = tier_.lock();
    if (!secured_) tier_.unsecured_.erase(listed_);
    for (const PartId piece : pieces_) tier_.staging_.unclaim(piece);
  }

  void visit(Bytes offset, Bytes most, Range scratch, const Use& use) override {
    if (!secured_) with_adapter([this] { secure(); });
    tier_.staging_.visit(pieces_, offset_ + offset, most, scratch, use);
  }

  Bytes release(Bytes /*offset*/, Bytes /*size*/) override { return {}; }

  Duration due() override {
    const auto locked = tier_.lock();
    if (secured_) return Duration::max();
    return tier_.scheduler_.profiler().forecast().until_write(part_).value_or(Duration::max());
  }

  bool prepare() override {
    with_adapter([this] {
      if (tier_.staging_.can_claim(part_, size_)) secure();
    });
    return secured_;
  }

 private:
  void with_adapter(const std::function<void()>& action) {
    std::function<void()> locking = [&] {
      const auto locked = tier_.lock();
      action();
    };
    tier_.link_.locked(
        tier_.link_.context, [](void* call) { (*static_cast<std::function<void()>*>(call))(); },
        &locking);
  }

  DeviceTier& tier_;
  PartId part_;
  Bytes offset_;
  Bytes size_;
  std::multimap<PartId, Frozen*>::iterator listed_;
  std::vector<PartId> pieces_;
  std::atomic<bool> secured_ = false;
};

std::unique_ptr<Snapshot> DeviceTier::freeze(PartId part, Bytes offset, Bytes size, bool at_once) {
  auto frozen = std::make_unique<Frozen>(*this, part, offset, size);
  if (at_once) secure_snapshots(part);
  return frozen;
}

void DeviceTier::secure_snapshots(PartId part) {
  for (auto found = unsecured_.find(part); found != unsecured_.end();
       found = unsecured_.find(part)) {
    found->second->secure();
  }
}

}  // namespace tierline
