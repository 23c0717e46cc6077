// Ways to change the pointer under a live storage, and the C++ ways to read it.

#include <ATen/core/Tensor.h>
#include <c10/core/impl/COWDeleter.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <torch/csrc/utils/pybind.h>

#include <cstdint>
#include <memory>
#include <utility>

namespace {

namespace cow = c10::impl::cow;

int deleter_calls = 0;

void CountDeletion(void* /*context*/) { ++deleter_calls; }

c10::DataPtr Take(const c10::Storage& storage) {
  return std::move(storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks());
}

void Swap(const c10::Storage& a, const c10::Storage& b) {
  c10::DataPtr held = Take(a);
  a.set_data_ptr_noswap(Take(b));
  b.set_data_ptr_noswap(std::move(held));
}

// Frees the storage's block and makes it report `address`, still as a CUDA storage.
void PointAt(const c10::Storage& storage, uintptr_t address) {
  storage.set_data_ptr_noswap(
      {reinterpret_cast<void*>(address), &deleter_calls, CountDeletion, storage.device()});
}

// Keeps the storage's block, but behind a deleter that is not the caching allocator's.
void WrapDeleter(const c10::Storage& storage) {
  auto* inner = new c10::DataPtr(Take(storage));
  auto deleter = [](void* context) { delete static_cast<c10::DataPtr*>(context); };
  storage.set_data_ptr_noswap({inner->get(), inner, deleter, inner->device()});
}

// Torch materialises a shared copy-on-write pointer by calling allocate and copy_data on the
// storage's allocator. The spare reference keeps the pointer shared, so those calls are the hook.
class Trigger final : public c10::Allocator {
 public:
  // With `resident`, firing hands back the storage's own block; otherwise it fetches a copy.
  Trigger(const c10::Storage& storage, bool resident) {
    c10::DataPtr old = Take(storage);
    auto* context = new cow::COWDeleterContext({&deleter_calls, CountDeletion});
    context->increment_refcount();
    spare_.reset(context);
    storage.set_data_ptr_noswap({old.get(), context, cow::cow_deleter, old.device()});
    storage.unsafeGetStorageImpl()->set_allocator(this);
    if (resident) block_ = std::move(old);
  }

  c10::DataPtr allocate(size_t size) override {
    if (block_) return std::exchange(block_, c10::DataPtr());
    return c10::cuda::CUDACachingAllocator::get()->allocate(size);
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    fired_ = true;
    if (to == from) return;
    C10_CUDA_CHECK(
        cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, c10::cuda::getCurrentCUDAStream()));
  }

  bool fired() const { return fired_; }
  void DropSpare() { spare_.reset(); }

 private:
  std::unique_ptr<void, c10::DeleterFnPtr> spare_{nullptr, cow::cow_deleter};
  c10::DataPtr block_;
  mutable bool fired_ = false;
};

uintptr_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("swap", Swap);
  m.def("point_at", PointAt);
  m.def("wrap_deleter", WrapDeleter);
  m.def("deleter_calls", [] { return deleter_calls; });

  // Never deleted: the storage keeps the trigger as its allocator.
  py::class_<Trigger, std::unique_ptr<Trigger, py::nodelete>>(m, "Trigger")
      .def(py::init<const c10::Storage&, bool>(), py::arg("storage"), py::arg("resident"))
      .def_property_readonly("fired", &Trigger::fired)
      .def("drop_spare", &Trigger::DropSpare);

  m.def("data_ptr", [](const at::Tensor& t) { return Address(t.data_ptr()); });
  m.def("typed_data_ptr", [](const at::Tensor& t) { return Address(t.data_ptr<float>()); });
  m.def("mutable_data_ptr", [](const at::Tensor& t) { return Address(t.mutable_data_ptr()); });
  m.def("const_data_ptr", [](const at::Tensor& t) { return Address(t.const_data_ptr()); });
}
