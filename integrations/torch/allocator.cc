// libtorch's CPU allocator, served by the runtime.
#include <c10/core/CPUAllocator.h>

#include "plugin.h"
#include "tierline/allocator/units.h"

namespace tierline::plugin {
namespace {

c10::Allocator* stock = nullptr;

// The raw interface frees through this too, with pointers from before the allocator changed.
void free_tensor(void* pointer) {
  if (!tierline_owns(pointer) || tierline_usable_size(pointer) != 0) {
    return stock->raw_deallocate(pointer);
  }
  c10::profiledCPUMemoryReporter().Delete(pointer);
  tierline_free(pointer);
}

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t size) override {
    // Phases matter only for what can be a block, and a small tensor is not worth the lookup.
    const bool large = size >= KiB(64).size();
    void* pointer = large ? tierline_allocate_tensor(size, current_scope(), current_phase())
                          : tierline_allocate_tensor(size, nullptr, kTierlineForward);
    if (pointer == nullptr) return stock->allocate(size);
    if (tierline_wants_operators()) watch_operators();
    c10::profiledCPUMemoryReporter().New(pointer, size);
    return {pointer, pointer, &free_tensor, c10::Device(c10::DeviceType::CPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &free_tensor; }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    default_copy_data(to, from, size);
  }
};

}  // namespace

void install_allocator() {
  stock = c10::GetDefaultCPUAllocator();
  // Never destroyed: tensors are freed until the very end of the process.
  c10::SetCPUAllocator(new Allocator, /*priority=*/1);
}

}  // namespace tierline::plugin
