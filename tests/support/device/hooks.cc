// What ATen asks of an accelerator beyond streams and operators.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SDPBackend.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/CPUAllocator.h>

#include <mutex>
#include <set>

#include "allocator.h"
#include "tensors.h"

namespace sim {
namespace {

// Pinned in name only, for DataLoader and `non_blocking`: copies treat it as pageable.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& instance() {
    static auto* const only = new PinnedAllocator;
    return *only;
  }

  c10::DataPtr allocate(std::size_t size) override {
    void* address = c10::GetDefaultCPUAllocator()->raw_allocate(size);
    const std::scoped_lock lock(mutex_);
    if (address != nullptr) live_.insert(address);
    return {address, address, &release, c10::Device(c10::DeviceType::CPU)};
  }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }

  bool owns(const void* address) {
    const std::scoped_lock lock(mutex_);
    return live_.contains(address);
  }

 private:
  static void release(void* address) {
    const std::scoped_lock lock(instance().mutex_);
    instance().live_.erase(address);
    c10::GetDefaultCPUAllocator()->raw_deallocate(address);
  }

  std::mutex mutex_;
  std::set<const void*> live_;
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  c10::Device getDeviceFromPtr(void* /*data*/) const override { return kDevice; }

  // Random operators draw a seed from a CPU generator when they are queued.
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*device*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex /*device*/) const override {
    return at::detail::createCPUGenerator();
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }
  bool isPinnedPtr(const void* data) const override {
    return PinnedAllocator::instance().owns(data);
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t size) const override {
    resize_storage(storage, size);
  }
};

// As on a GPU, attention does not store its scores if it can help it.
std::int64_t choose_attention(const at::Tensor& query, const at::Tensor& /*key*/,
                              const at::Tensor& /*value*/, const std::optional<at::Tensor>& mask,
                              double dropout, bool /*causal*/, std::optional<double> /*scale*/,
                              bool /*grouped*/) {
  const bool fused = query.dim() == 4 && dropout == 0 && !(mask && mask->defined());
  return static_cast<std::int64_t>(fused ? at::SDPBackend::flash_attention : at::SDPBackend::math);
}

}  // namespace

void install_hooks() {
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
}

}  // namespace sim
