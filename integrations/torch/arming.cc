#include "arming.h"

#include <atomic>
#include <utility>

#if !__has_include(<c10/core/StorageMaterializer.h>)
#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>

#include "tierline/offload/libc/patch.h"
#endif

namespace tierline::plugin {
namespace {

AccessListener listener = nullptr;

}  // namespace

#if __has_include(<c10/core/StorageMaterializer.h>)

void listen_for_access(AccessListener given) { listener = given; }

c10::DataPtr take_over(c10::StorageImpl& storage, void* address, void* owner,
                       c10::DeleterFnPtr deleter) {
  return storage.set_data_ptr({address, owner, deleter, storage.device()});
}

void arm(c10::StorageImpl& storage) {
  if (storage.has_materializer()) return;
  storage.set_materializer([](c10::StorageImpl* accessed) { listener(*accessed); });
}

bool is_armed(const c10::StorageImpl& storage) { return storage.has_materializer(); }

#else

namespace {

namespace cow = c10::impl::cow;

// Volatile, so that it is not an import that the redirection would change too.
void (*volatile materialize)(c10::StorageImpl&) = nullptr;

void materialize_unless_ours(c10::StorageImpl& storage) {
  if (!listener(storage)) materialize(storage);
}

}  // namespace

void listen_for_access(AccessListener given) {
  listener = given;
  materialize = &cow::materialize_cow_storage;
  tierline_redirect(nullptr, "_ZN3c104impl3cow23materialize_cow_storageERNS_11StorageImplE",
                    reinterpret_cast<void*>(&materialize_unless_ours));
}

c10::DataPtr take_over(c10::StorageImpl& storage, void* address, void* owner,
                       c10::DeleterFnPtr deleter) {
  auto* context = new cow::COWDeleterContext({owner, deleter});
  return storage.set_data_ptr({address, context, cow::cow_deleter, storage.device()});
}

void arm(c10::StorageImpl& /*storage*/) {}
bool is_armed(const c10::StorageImpl& /*storage*/) { return false; }

#endif

void hand_back(c10::StorageImpl& storage, c10::DataPtr pointer) {
  storage.set_data_ptr_noswap(std::move(pointer));
}

void rebind(c10::StorageImpl& storage, void* from, void* to) {
  // The address is the pointer's first word. Its own setters would race with its destruction.
  auto& address = reinterpret_cast<void*&>(storage._mutable_data_ptr_no_checks());
  std::atomic_ref(address).compare_exchange_strong(from, to);
}

}  // namespace tierline::plugin
