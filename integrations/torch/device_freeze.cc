#include "device_freeze.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>

#include <cstdlib>
#include <span>
#include <vector>

#include "device_attach.h"
#include "device_scopes.h"
#include "tierline/allocator/units.h"

namespace tierline::plugin {
namespace {

// No device leaves a storage of this size unmanaged.
constexpr std::size_t kAlwaysManaged = KiB(256).size();

c10::StorageImpl& storage_of(const TierlineSpan& span) {
  return *reinterpret_cast<c10::StorageImpl*>(span.storage);
}

// Past the dispatcher, where `set_` would count as a write.
at::Tensor bytes_of(const TierlineSpan& span) {
  c10::StorageImpl& storage = storage_of(span);
  at::Tensor bytes = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage)),
      c10::DispatchKeySet(c10::computeDispatchKey(at::kByte, at::kStrided, storage.device())),
      caffe2::TypeMeta::Make<std::uint8_t>());
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<std::int64_t>(span.size)});
  bytes.unsafeGetTensorImpl()->set_storage_offset(static_cast<std::int64_t>(span.offset));
  return bytes;
}

TierlineFrozen* freeze_span(const TierlineSpan& span) {
  const std::shared_ptr<Allocation> allocation = manage_storage(storage_of(span));
  if (!allocation) return nullptr;
  // Registered this late, it runs before the device is given up.
  [[maybe_unused]] static const int kRegistered = std::atexit(tierline_await_saves);
  const DeviceLock lock;
  return allocation->device->freeze(*allocation, span);
}

// Small tensors are joined on the device, so that the host does not wait for it.
TierlineFrozen* freeze_joined(std::span<const TierlineSpan> spans) {
  const c10::InferenceMode without_autograd;
  std::vector<at::Tensor> pieces;
  std::size_t size = 0;
  for (const TierlineSpan& span : spans) {
    pieces.push_back(bytes_of(span));
    size += span.size;
  }
  if (size < kAlwaysManaged) {
    pieces.push_back(
        at::zeros({static_cast<std::int64_t>(kAlwaysManaged - size)}, pieces.front().options()));
  }
  const at::Tensor joined = at::cat(pieces);
  {
    const DeviceLock lock;
    device_memory(joined.device().index()).precede_other_streams();
  }
  const auto storage = reinterpret_cast<std::uint64_t>(joined.storage().unsafeGetStorageImpl());
  return freeze_span({.storage = storage, .offset = 0, .size = size});
}

}  // namespace
}  // namespace tierline::plugin

TierlineFrozen* tierline_torch_freeze(const TierlineSpan* spans, std::size_t count) noexcept {
  namespace plugin = tierline::plugin;
  const tierline::DeviceCalls* calls = plugin::backend().calls;
  if (calls == nullptr || plugin::storage_of(*spans).device_type() != calls->type ||
      plugin::DeviceLock::must_stand_aside()) {
    return nullptr;
  }
  try {
    plugin::start_managing();
    return count == 1 && spans->size >= plugin::kAlwaysManaged
               ? plugin::freeze_span(*spans)
               : plugin::freeze_joined({spans, count});
  } catch (const std::exception&) {
    // Reading needs no memory on the device, and reports whatever else is wrong with it.
    return nullptr;
  }
}
