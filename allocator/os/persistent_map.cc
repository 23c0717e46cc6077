#include "tierline/allocator/os/persistent_map.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libpmem2.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <system_error>

#include "tierline/allocator/os/mappings.h"
#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

// Its symbols stay out of the global scope. A job that has the library already shares that copy.
struct Pmem2 {
  void* handle = dlopen("libpmem2.so.1", RTLD_NOW | RTLD_LOCAL);
  std::optional<std::string> failure =
      handle != nullptr ? std::nullopt : std::optional<std::string>(dlerror());

  void* find(const char* name) {
    void* function = failure ? nullptr : dlsym(handle, name);
    if (function == nullptr && !failure) failure = dlerror();
    return function;
  }

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared.
#define TIERLINE_PMEM2(name) \
  decltype(&pmem2_##name) name = reinterpret_cast<decltype(&pmem2_##name)>(find("pmem2_" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  TIERLINE_PMEM2(source_from_fd);
  TIERLINE_PMEM2(source_delete);
  TIERLINE_PMEM2(config_new);
  TIERLINE_PMEM2(config_set_required_store_granularity);
  TIERLINE_PMEM2(config_delete);
  TIERLINE_PMEM2(map_new);
  TIERLINE_PMEM2(map_get_address);
  TIERLINE_PMEM2(map_get_store_granularity);
  TIERLINE_PMEM2(map_delete);
  TIERLINE_PMEM2(get_memcpy_fn);
  TIERLINE_PMEM2(get_drain_fn);
#undef TIERLINE_PMEM2
};

const Pmem2& pmem2() {
  static const Pmem2* const library = new Pmem2;
  return *library;
}

// The library lists its mappings under a lock, and knows nothing of fork. A child that was forked
// while it was in use may find that lock held, and so does without it.
constinit std::atomic<int> pmem2_uses = 0;
constinit std::atomic<bool> pmem2_lost = false;

[[gnu::constructor]] void give_up_pmem2_at_fork() {
  pthread_atfork(nullptr, nullptr, [] { pmem2_lost = pmem2_lost || pmem2_uses > 0; });
}

// Space is set aside first, because a store has no way to report that there is none.
void fix_size(UncachedFile& file, Bytes size) {
  if (fallocate(file.descriptor().number(), 0, 0, size.count()) != 0 && errno != EOPNOTSUPP) {
    throw_errno();
  }
  file.resize(size);
  // Before the stores, since a sync after them would flush every cache line again.
  file.descriptor().sync();
}

// Where MAP_SYNC is refused, libpmem2 tries again at the same fixed address. Older kernels leave a
// hole there in between, and whatever another thread has mapped into it would be replaced.
bool is_for_library(int descriptor) {
  // The library's own way to emulate persistent memory.
  const char* forced = std::getenv("PMEM2_FORCE_GRANULARITY");
  if (forced != nullptr && std::string_view(forced) != "PAGE") return true;
  void* trial = mmap(nullptr, 1, PROT_READ, MAP_SHARED_VALIDATE | MAP_SYNC, descriptor, 0);
  return trial != MAP_FAILED && munmap(trial, 1) == 0;
}

pmem2_map* map_with_library(int descriptor) {
  const Pmem2& library = pmem2();
  pmem2_source* source = nullptr;
  pmem2_config* config = nullptr;
  pmem2_map* map = nullptr;
  if (library.source_from_fd(&source, descriptor) == 0 && library.config_new(&config) == 0 &&
      library.config_set_required_store_granularity(config, PMEM2_GRANULARITY_PAGE) == 0) {
    library.map_new(&map, config, source);
  }
  library.config_delete(&config);
  library.source_delete(&source);
  return map;
}

}  // namespace

bool is_dax_file(const Descriptor& file) {
  struct statx status{};
  return statx(file.number(), "", AT_EMPTY_PATH, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_DAX) != 0;
}

void fault_in(Range pages, Access access) {
  const int advice = access == Access::kWrite ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  // EINVAL: the kernel is older than 5.14.
  if (madvise(pages.data(), pages.size(), advice) == 0 || errno == EINVAL) return;
  throw std::system_error(errno == ENOMEM ? ENOMEM : EIO, std::generic_category());
}

std::optional<std::string> PersistentMap::missing_library() {
  if (pmem2_lost) return std::nullopt;
  ++pmem2_uses;
  const Pmem2& library = pmem2();
  --pmem2_uses;
  return library.failure;
}

PersistentMap::PersistentMap(int descriptor) : descriptor_(descriptor) { ++pmem2_uses; }

PersistentMap::~PersistentMap() {
  if (map_ != nullptr) {
    pmem2().map_delete(&map_);
  } else {
    unmap(pages_);
  }
  --pmem2_uses;
}

std::unique_ptr<PersistentMap> PersistentMap::create(UncachedFile& file, Bytes size) {
  if (pmem2_lost || missing_library()) return nullptr;
  fix_size(file, size);
  std::unique_ptr<PersistentMap> made(new PersistentMap(file.descriptor().number()));
  const std::size_t length = size.round_up(kPage).size();
  if (sabotaged(Call::kMapPersistent)) return nullptr;
  void* address = MAP_FAILED;
  if (!is_for_library(made->descriptor_)) {
    address = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, made->descriptor_, 0);
  } else if (made->map_ = map_with_library(made->descriptor_); made->map_ != nullptr) {
    address = pmem2().map_get_address(made->map_);
    made->cached_ = pmem2().map_get_store_granularity(made->map_) == PMEM2_GRANULARITY_PAGE;
  }
  if (address == MAP_FAILED) return nullptr;
  made->pages_ = {static_cast<std::byte*>(address), length};
  // A child would keep the file's space after its removal.
  set_inherited(made->pages_, false);
  // Pages that were read ahead would stay in the cache.
  if (made->cached_) madvise(made->pages_.data(), length, MADV_RANDOM);
  return made;
}

void PersistentMap::store(Bytes offset, std::span<const std::byte> bytes) const {
  const Bytes size = Bytes::of(bytes.size());
  const Range pages = pages_.subspan(offset.size(), size.round_up(kPage).size());
  fault_in(pages, Access::kWrite);
  for (std::size_t done = 0, piece = 0; done < bytes.size(); done += piece) {
    piece = bytes.size() - done;
    if (sabotaged(Call::kWrite, piece)) throw_errno();
    piece = std::min(piece, bytes.size() - done);
    if (cached_) {
      std::memcpy(&pages[done], &bytes[done], piece);
    } else {
      pmem2().get_memcpy_fn(map_)(&pages[done], &bytes[done], piece,
                                  PMEM2_F_MEM_NONTEMPORAL | PMEM2_F_MEM_NODRAIN);
    }
  }
  persist(offset, size);
  // Newer kernels count even DAX pages as resident.
  drop_pages(pages);
  if (!cached_) return;
  posix_fadvise(descriptor_, offset.count(), size.round_up(kPage).count(), POSIX_FADV_DONTNEED);
}

void PersistentMap::persist(Bytes offset, Bytes size) const {
  if (sabotaged(Call::kPersist)) throw_errno();
  if (!cached_) {
    pmem2().get_drain_fn(map_)();
  } else if (msync(&pages_[offset.size()], size.size(), MS_SYNC) != 0) {
    throw_errno();
  }
  note_persisted(descriptor_, offset.size(), size.size());
}

}  // namespace tierline::os
