#include "tierline/offload/checkpoint/capture.h"

#include <cstring>

#include "tierline/offload/checkpoint/crew.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

// For a process that has no runtime, and so no budget.
class PlainCopy final : public Snapshot {
 public:
  explicit PlainCopy(Bytes size) : memory_(size) {}

  [[nodiscard]] std::byte* data() const { return memory_.range().data(); }

  void visit(Bytes offset, Bytes most, Range /*scratch*/, const Use& use) override {
    use({memory_.range().subspan(offset.size(), most.size())});
  }

  Bytes release(Bytes offset, Bytes size) override {
    if (size == kChunk) os::clear(memory_.range().subspan(offset.size(), size.size()));
    return {};
  }

 private:
  Scratch memory_;
};

void copy(std::span<const TierlineSpan> spans, const TierlineSource& source, std::byte* to) {
  if (!spans.empty() && spans.front().storage != 0) {
    if (source.read(source.context, spans.data(), spans.size(), to)) return;
    throw Error("cannot save: a tensor could not be read from its device.");
  }
  for (const TierlineSpan& span : spans) {
    std::memcpy(to, reinterpret_cast<const void*>(span.offset), span.size);
    to += span.size;
  }
}

std::unique_ptr<Snapshot> freeze(std::span<const TierlineSpan> spans, Runtime& runtime,
                                 const TierlineSource& source, const Snapshot::Hurry& hurry) {
  if (spans.empty()) return nullptr;
  if (spans.front().storage != 0) {
    const std::unique_ptr<TierlineFrozen> frozen(
        source.freeze != nullptr ? source.freeze(spans.data(), spans.size()) : nullptr);
    return frozen ? std::move(frozen->snapshot) : nullptr;
  }
  const Bytes size = Bytes::of(spans.front().size);
  if (spans.size() > 1 || size < kSmallestBlock) return nullptr;
  return runtime.freeze(reinterpret_cast<const void*>(spans.front().offset), size, hurry);
}

}  // namespace

std::unique_ptr<Snapshot> capture(std::span<const TierlineSpan> spans, Runtime* runtime,
                                  const TierlineSource& source, const Snapshot::Hurry& hurry,
                                  Bytes& copied) {
  if (auto frozen = runtime != nullptr ? freeze(spans, *runtime, source, hurry) : nullptr) {
    return frozen;
  }
  Bytes size;
  for (const TierlineSpan& span : spans) size += Bytes::of(span.size);
  copied += size;
  // In a block, the copy counts against the budget and can be evicted.
  const std::unique_ptr<void, decltype(&tierline_free)> block(
      runtime != nullptr ? tierline_allocate(size.size(), false) : nullptr, tierline_free);
  if (!block) {
    auto plain = std::make_unique<PlainCopy>(size);
    copy(spans, source, plain->data());
    return plain;
  }
  copy(spans, source, static_cast<std::byte*>(block.get()));
  std::unique_ptr<Snapshot> frozen = runtime->freeze(block.get(), size, hurry);
  frozen->identity.reset();
  return frozen;
}

}  // namespace tierline
