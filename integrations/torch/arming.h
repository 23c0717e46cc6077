// Hears of a storage's mutable accesses and of its end. This is all that differs between versions
// of torch: from 2.13 a storage has a hook for the first, and before that a copy-on-write storage
// calls a function that can be replaced.
#pragma once

#include <c10/core/StorageImpl.h>

namespace tierline::plugin {

// Returns whether the storage is one of ours.
using AccessListener = bool (*)(c10::StorageImpl&);

// Once, before any other call.
void listen_for_access(AccessListener listener);

// Gives the storage a pointer to `address` that calls `deleter(owner)` in the end. Returns the
// storage's old pointer.
c10::DataPtr take_over(c10::StorageImpl& storage, void* address, void* owner,
                       c10::DeleterFnPtr deleter);
void hand_back(c10::StorageImpl& storage, c10::DataPtr pointer);

// Makes sure that the next access is heard. One that was heard may have undone that.
void arm(c10::StorageImpl& storage);
// Whether somebody else listens.
bool is_armed(const c10::StorageImpl& storage);

// Changes the address alone, unless another thread has just replaced the whole pointer.
void rebind(c10::StorageImpl& storage, void* from, void* to);

}  // namespace tierline::plugin
