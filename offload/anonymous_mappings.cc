#include "tierline/offload/anonymous_mappings.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "tierline/allocator/os/seam.h"
#include "tierline/offload/instance.h"
#include "tierline/offload/libc/locks.h"
#include "tierline/offload/preload_api.h"

#pragma weak tierline_preload_admits_mapping

namespace tierline {
namespace {

// Allocators of small objects take less at a time, as Python's does. Their objects are best left
// where they are, since they reach the kernel through every call that there is.
constexpr Bytes kSmallestMapping = MiB(4);
// Beyond this, sums of addresses and sizes could overflow. The kernel refuses it anyway.
constexpr std::size_t kImpossibleSize = std::size_t{1} << 56;

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kPrivateAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// Advice that changes no byte. The kernel would split a frame's mapping over much of it, and a
// frame has to move as one.
constexpr std::array kHints{
    MADV_NORMAL,      MADV_RANDOM,   MADV_SEQUENTIAL,    MADV_WILLNEED,       MADV_MERGEABLE,
    MADV_UNMERGEABLE, MADV_HUGEPAGE, MADV_NOHUGEPAGE,    MADV_DONTDUMP,       MADV_DODUMP,
    MADV_COLD,        MADV_PAGEOUT,  MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_DOFORK};

const void* object_at(const void* address) {
  dl_find_object found;
  return _dl_find_object(const_cast<void*>(address), &found) == 0 ? found.dlfo_link_map : nullptr;
}

// The runtime makes these calls too, under its mutex. Bad arguments are the kernel's to refuse.
bool is_call_on_block(const void* address, std::size_t size, const void* caller) {
  return tierline_owns(address) && size > 0 && size < kImpossibleSize &&
         reinterpret_cast<std::uintptr_t>(address) % kPage.size() == 0 &&
         object_at(caller) != object_at(&kHints);
}

// Only under preload can a block be a mapping of the job's.
bool may_remap_block(const void* address, std::size_t size, const void* caller) {
  return tierline_preload_admits_mapping != nullptr && is_call_on_block(address, size, caller);
}

Range whole_pages(void* address, std::size_t size) {
  return {static_cast<std::byte*>(address), Bytes::of(size).round_up(kPage).size()};
}

void* refuse(int error) {
  errno = error;
  return MAP_FAILED;
}

void* new_mapping(std::size_t size, std::size_t room, const void* caller) {
  const CallSite site = CallSite::at(CallSite::Kind::kMmap, caller);
  return with_runtime([&](Runtime& runtime) {
    return runtime.map(Bytes::of(size).round_up(kPage), Bytes::of(room).round_up(kPage), site);
  });
}

void zero_out(Range range, bool anew) {
  while (!range.empty()) {
    const auto [size, left_over] =
        with_runtime([&](Runtime& runtime) { return runtime.blank(range, anew); });
    if (left_over) std::memset(range.data(), 0, size);
    range = range.subspan(size);
  }
}

// Into a new mapping. What has never been touched goes on costing nothing.
void copy_touched(Range from, std::byte* to) {
  while (!from.empty()) {
    const auto [size, touched] =
        with_runtime([&](Runtime& runtime) { return runtime.stretch(from); });
    if (touched) std::memcpy(to, from.data(), size);
    from = from.subspan(size);
    to += size;
  }
}

// One call may cover neighbouring blocks, each of which starts on a huge page.
void set_mapped(Range range, bool mapped) {
  while (!range.empty()) {
    const std::size_t kept =
        with_runtime([&](Runtime& runtime) { return runtime.set_mapped(range, mapped); });
    zero_out(range.first(kept), true);
    const auto start = reinterpret_cast<std::uintptr_t>(range.data());
    const Bytes next = Bytes::of(start + std::max<std::size_t>(kept, 1)).round_up(kHugePage);
    range = range.subspan(std::min(next.size() - start, range.size()));
    if (!tierline_owns(range.data())) return;
  }
}

bool is_mapping(const void* address) {
  return with_runtime([&](Runtime& runtime) { return runtime.is_mapping(address); });
}

// The range stays put from now on, and is the kernel's and the program's to deal with.
bool hand_over(Range range) {
  return libc::granted(tierline_cede_protection, range.data(), range.size());
}

std::optional<void*> map_over(Range range, int protection, int flags) {
  if (!with_runtime([&](Runtime& runtime) { return runtime.is_in_one_block(range); })) {
    os::say(
        "the job asks for a mapping at an address that is no longer its own. Map over a range "
        "without unmapping it first, or give the first mapping MAP_NORESERVE.");
    return refuse(ENOMEM);
  }
  const bool plain = protection == kReadWrite &&
                     (flags & ~(MAP_POPULATE | MAP_NORESERVE)) == (kPrivateAnonymous | MAP_FIXED);
  set_mapped(range, true);
  if (plain && is_mapping(range.data())) return range.data();
  return hand_over(range) ? std::nullopt : std::optional(MAP_FAILED);
}

void* move_mapping(Range old, std::size_t size, int flags, void* target, const void* caller) {
  // What the program has protected, or mapped there, cannot be copied.
  if (with_runtime([&](Runtime& runtime) { return runtime.has_ceded(old); })) return refuse(ENOMEM);
  const bool fixed = (flags & MREMAP_FIXED) != 0;
  if (fixed && overlap(old, whole_pages(target, size))) return refuse(EINVAL);

  // Twice the room keeps growth by small steps linear in time.
  void* moved = fixed ? nullptr : new_mapping(size, std::max(size, 2 * old.size()), caller);
  if (moved == nullptr && fixed && tierline_owns(target)) {
    moved = map_over(whole_pages(target, size), kReadWrite, kPrivateAnonymous | MAP_FIXED)
                .value_or(nullptr);
  }
  if (moved == nullptr) {
    moved = mmap(fixed ? target : nullptr, size, kReadWrite,
                 kPrivateAnonymous | (fixed ? MAP_FIXED : 0), -1, 0);
  }
  if (moved == MAP_FAILED) return moved;
  copy_touched(old.first(std::min(size, old.size())), static_cast<std::byte*>(moved));
  set_mapped(old, (flags & MREMAP_DONTUNMAP) != 0);
  return moved;
}

}  // namespace

std::optional<void*> serve_mmap(void* address, std::size_t size, int protection, int flags,
                                const void* caller) {
  if ((flags & MAP_FIXED) != 0 && may_remap_block(address, size, caller)) {
    return map_over(whole_pages(address, size), protection, flags);
  }
  // Any other flag, or a wish for an address, marks a stack or an allocator's reservation.
  const bool data = address == nullptr && protection == kReadWrite &&
                    (flags & ~MAP_POPULATE) == kPrivateAnonymous &&
                    size >= kSmallestMapping.size() && size < kImpossibleSize;
  if (!data || tierline_preload_admits_mapping == nullptr ||
      !tierline_preload_admits_mapping(caller)) {
    return std::nullopt;
  }
  void* block = new_mapping(size, size, caller);
  return block != nullptr ? std::optional(block) : std::nullopt;
}

std::optional<int> serve_munmap(void* address, std::size_t size, const void* caller) {
  if (!may_remap_block(address, size, caller)) return std::nullopt;
  set_mapped(whole_pages(address, size), false);
  return 0;
}

std::optional<void*> serve_mremap(void* address, std::size_t size, std::size_t new_size, int flags,
                                  void* target, const void* caller) {
  if (!may_remap_block(address, size, caller)) {
    const bool onto_block =
        (flags & MREMAP_FIXED) != 0 && may_remap_block(target, new_size, caller);
    return onto_block ? map_over(whole_pages(target, new_size), PROT_NONE, MAP_FIXED)
                      : std::nullopt;
  }
  if (!is_mapping(address)) return refuse(EFAULT);
  if (new_size == 0 || new_size >= kImpossibleSize) return refuse(EINVAL);
  const Range old = whole_pages(address, size);
  const Range wanted = whole_pages(address, new_size);
  const bool may_move = (flags & MREMAP_MAYMOVE) != 0;
  if ((flags & ~MREMAP_MAYMOVE) != 0) {
    return may_move ? move_mapping(old, new_size, flags, target, caller) : refuse(EINVAL);
  }
  if (wanted.size() <= old.size()) {
    set_mapped(old.subspan(wanted.size()), false);
    return address;
  }
  const Bytes more = Bytes::of(wanted.size() - old.size());
  if (with_runtime([&](Runtime& runtime) { return runtime.extend_mapping(old, more); })) {
    return address;
  }
  return may_move ? move_mapping(old, new_size, flags, nullptr, caller) : refuse(ENOMEM);
}

std::optional<int> serve_madvise(void* address, std::size_t size, int advice, const void* caller) {
  if (!is_call_on_block(address, size, caller)) return std::nullopt;
  if (std::ranges::contains(kHints, advice)) return 0;
  if (advice != MADV_DONTNEED && advice != MADV_FREE) {
    return hand_over(whole_pages(address, size)) ? std::nullopt : std::optional(-1);
  }
  zero_out(whole_pages(address, size), false);
  return 0;
}

}  // namespace tierline
