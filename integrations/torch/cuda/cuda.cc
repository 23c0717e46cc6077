// All that is particular to CUDA: its copies and host registration, and the calls of its allocator
// that c10's generic one does not have.
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>

#include "../device_attach.h"
#include "../devices.h"
#include "../virtual_slot.h"

namespace tierline::plugin {
namespace {

using CudaAllocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;
using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
using StreamFilter = std::function<bool(cudaStream_t)>;

void* (*stock_raw_alloc)(CudaAllocator*, std::size_t) = nullptr;
void* (*stock_raw_alloc_with_stream)(CudaAllocator*, std::size_t, cudaStream_t) = nullptr;
void (*stock_record_cuda_stream)(CudaAllocator*, const c10::DataPtr&,
                                 c10::cuda::CUDAStream) = nullptr;
void (*stock_begin_pool)(CudaAllocator*, c10::DeviceIndex, c10::MempoolId_t,
                         StreamFilter) = nullptr;
void (*stock_end_pool)(CudaAllocator*, c10::DeviceIndex, c10::MempoolId_t) = nullptr;

void* raw_alloc(CudaAllocator* self, std::size_t size) {
  return allocate_raw(size, [&] { return stock_raw_alloc(self, size); });
}

void* raw_alloc_with_stream(CudaAllocator* self, std::size_t size, cudaStream_t stream) {
  return allocate_raw(size, [&] { return stock_raw_alloc_with_stream(self, size, stream); });
}

void record_cuda_stream(CudaAllocator* self, const c10::DataPtr& pointer,
                        c10::cuda::CUDAStream stream) {
  if (!note_stream(pointer, stream.unwrap())) stock_record_cuda_stream(self, pointer, stream);
}

// A graph's capture starts with this.
void begin_pool(CudaAllocator* self, c10::DeviceIndex device, c10::MempoolId_t pool,
                StreamFilter filter) {
  open_pool(pool);
  stock_begin_pool(self, device, pool, std::move(filter));
}

void end_pool(CudaAllocator* self, c10::DeviceIndex device, c10::MempoolId_t pool) {
  close_pool(pool);
  stock_end_pool(self, device, pool);
}

void copy(void* to, const void* from, std::size_t size, c10::Stream stream) {
  const c10::cuda::CUDAGuard guard(stream.device());
  C10_CUDA_CHECK(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, c10::cuda::CUDAStream(stream)));
}

void register_host(void* address, std::size_t size) {
  C10_CUDA_CHECK(cudaHostRegister(address, size, cudaHostRegisterDefault));
}

void unregister_host(void* address) {
  // Another thread may be capturing a graph.
  const c10::cuda::CUDAStreamCaptureModeGuard apart(cudaStreamCaptureModeRelaxed);
  C10_CUDA_CHECK(cudaHostUnregister(address));
}

void limit_reserved(c10::DeviceIndex device, std::size_t size) {
  namespace settings = c10::CachingAllocator;
  const std::string chosen = settings::getAllocatorSettings();
  if (chosen.find("expandable_segments") == std::string::npos) {
    settings::setAllocatorSettings("expandable_segments:True" +
                                   (chosen.empty() ? "" : "," + chosen));
  }
  // The allocator checks its limit before it rounds up to such a segment's pages.
  if (Config::use_expandable_segments()) size -= std::min(size, Config::large_segment_size());
  CudaAllocator& allocator = *c10::cuda::CUDACachingAllocator::get();
  const auto total = static_cast<double>(allocator.getMemoryInfo(device).second);
  allocator.setMemoryFraction(std::min(static_cast<double>(size) / total, 1.0), device);
}

bool fits(c10::DeviceIndex device, std::size_t size, std::size_t most) {
  if (size <= c10::CachingAllocator::kSmallSize) return true;
  CudaAllocator& allocator = *c10::cuda::CUDACachingAllocator::get();
  const auto reserved =
      static_cast<std::size_t>(allocator.getDeviceStats(device).reserved_bytes.front().current);
  if (reserved + size + (2 * Config::large_segment_size()) <= most) return true;
  std::size_t largest = 1;  // From 0 it would ask the driver.
  allocator.cacheInfo(device, &largest);
  return largest >= size;
}

int nearest_node(c10::DeviceIndex device) {
  std::array<char, 32> bus{};
  C10_CUDA_CHECK(cudaDeviceGetPCIBusId(bus.data(), bus.size(), device));
  std::string name = bus.data();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  int node = -1;
  std::ifstream file("/sys/bus/pci/devices/" + name + "/numa_node");
  return file >> node ? node : -1;
}

constexpr DeviceCalls kCalls{.type = c10::DeviceType::CUDA,
                             .copy = copy,
                             .register_host = register_host,
                             .unregister_host = unregister_host,
                             .limit_reserved = limit_reserved,
                             .fits = fits,
                             .page_size = Config::large_segment_size,
                             .nearest_node = nearest_node};

}  // namespace

const DeviceCalls* attach_cuda() {
  // To ask CUDA would start its driver, after which a forked child cannot use it.
  if (access("/dev/nvidiactl", F_OK) != 0 && access("/dev/dxg", F_OK) != 0) return nullptr;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return nullptr;
  CudaAllocator& allocator = *c10::cuda::CUDACachingAllocator::get();
  if (allocator.name() != "native") {
    throw Error("--vram needs PyTorch's own CUDA allocator, and this job uses '" +
                allocator.name() + "'; take `backend` out of PYTORCH_CUDA_ALLOC_CONF");
  }
  using RecordStream = void (CudaAllocator::*)(const c10::DataPtr&, c10::cuda::CUDAStream);
  replace_virtual(allocator, static_cast<RecordStream>(&CudaAllocator::recordStream),
                  record_cuda_stream, stock_record_cuda_stream);
  replace_virtual(allocator, &CudaAllocator::raw_alloc, raw_alloc, stock_raw_alloc);
  replace_virtual(allocator, &CudaAllocator::raw_alloc_with_stream, raw_alloc_with_stream,
                  stock_raw_alloc_with_stream);
  replace_virtual(allocator, &CudaAllocator::beginAllocateToPool, begin_pool, stock_begin_pool);
  replace_virtual(allocator, &CudaAllocator::endAllocateToPool, end_pool, stock_end_pool);
  return &kCalls;
}

}  // namespace tierline::plugin
