// A process group of one rank that uses streams as NCCL does, and whose sum is twice its own part.
#include <c10/core/StreamGuard.h>

#include <chrono>
#include <optional>
#include <thread>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <utility>
#include <vector>

#include "allocator.h"
#include "streams.h"
#include "tensors.h"

namespace sim {
namespace {

// Tierline knows NCCL's by this name.
class WorkNCCL final : public c10d::Work {
 public:
  // Without an end, as inside a batch, it is complete from the start.
  WorkNCCL(std::vector<at::Tensor> operands, int stream, std::optional<Mark> end)
      : operands_(std::move(operands)),
        end_(end),
        result_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                         std::vector{kDevice})) {
    const c10::StreamGuard guard(c10::Stream(c10::Stream::UNSAFE, kDevice, stream));
    result_->markCompleted(operands_);
  }

  bool isCompleted() override { return !end_ || query(*end_); }
  bool wait(std::chrono::milliseconds /*timeout*/) override {
    if (end_) block(current_stream(), *end_);
    return true;
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return result_; }

 private:
  std::vector<at::Tensor> operands_;
  std::optional<Mark> end_;
  c10::intrusive_ptr<c10::ivalue::Future> result_;
};

class Group final : public c10d::Backend {
 public:
  using Result = c10::intrusive_ptr<c10d::Work>;

  Group() : Backend(0, 1) {}

  Result allreduce(std::vector<at::Tensor>& tensors,
                   const c10d::AllreduceOptions& options) override {
    return launch(tensors, options.asyncOp, tensors.front().scalar_type() == at::kFloat);
  }
  Result broadcast(std::vector<at::Tensor>& tensors,
                   const c10d::BroadcastOptions& options) override {
    return launch(tensors, options.asyncOp, false);
  }
  Result allgather(std::vector<std::vector<at::Tensor>>& outputs, std::vector<at::Tensor>& inputs,
                   const c10d::AllgatherOptions& options) override {
    outputs.front().front().copy_(inputs.front());
    return launch(outputs.front(), options.asyncOp, false);
  }

  bool supportsCoalescing() const override { return true; }
  void startCoalescing() override { batch_.emplace(); }
  Result endCoalescing() override {
    for (sim::Work& each : *batch_) submit(stream_, std::move(each));
    batch_.reset();
    return c10::make_intrusive<WorkNCCL>(std::vector<at::Tensor>(), stream_, mark(stream_));
  }

 private:
  Result launch(const std::vector<at::Tensor>& tensors, bool asynchronous, bool doubles) {
    auto* values = static_cast<float*>(address_of(tensors.front(), true));
    const std::size_t size = extent(tensors.front());
    sim::Work work{
        .name = "collective", .accesses = {{values, size, true}}, .bytes = size, .body = [=] {
          std::this_thread::sleep_for(std::chrono::milliseconds(5));
          for (std::size_t at = 0; doubles && at < size / sizeof(float); ++at) {
            values[at] *= 2;
          }
        }};
    if (!asynchronous && !batch_) {
      submit(current_stream(), std::move(work));
      return {};
    }
    block(stream_, mark(current_stream()));
    if (batch_) {
      batch_->push_back(std::move(work));
      return c10::make_intrusive<WorkNCCL>(tensors, stream_, std::nullopt);
    }
    submit(stream_, std::move(work));
    return c10::make_intrusive<WorkNCCL>(tensors, stream_, mark(stream_));
  }

  int stream_ = static_cast<int>(
      c10::impl::getDeviceGuardImpl(kDevice.type())->getNewStream(kDevice, 0).id());
  std::optional<std::vector<sim::Work>> batch_;
};

}  // namespace
}  // namespace sim

// Has the process group of that name use it for the test device's tensors.
extern "C" [[gnu::visibility("default")]] void sim_serve_group(const char* name) {
  c10d::resolve_process_group(name)->setBackend(sim::kDevice.type(),
                                                c10d::ProcessGroup::BackendType::NCCL,
                                                c10::make_intrusive<sim::Group>());
}
