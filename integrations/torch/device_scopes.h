// Says for how long a device storage has to stay put: until the innermost scope on this thread
// ends. That is the outermost operator, an autograd Function or node, or an optimizer's step.
// Outside them all, it is the training step: up to this thread's optimizer step, or else the second
// backward pass from now.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <functional>
#include <string>

#include "devices.h"

namespace tierline::plugin {

struct DeviceOperand {
  c10::StorageImpl* storage;
  bool trainable = false;
  bool written = false;
};
using DeviceOperands = c10::SmallVector<DeviceOperand, 8>;

// Adds the storages that the tensor has on the device, if any.
void collect_storages(const c10::TensorImpl& tensor, DeviceOperand traits, DeviceOperands& into);

// One call of an operator, or of one inside it.
class DeviceCall {
 public:
  enum class Kind : std::uint8_t {
    kPlain,
    kEmpty,       // It makes a tensor and does not touch it.
    kCollective,  // Its operands are in use for some time after it returns.
    kPinning,     // Its operands may be in use at any time from now on.
    kSharing,     // It needs its operands' own pointers.
  };

  // `name` must outlive the call.
  DeviceCall(const std::string& name, Kind kind);
  DeviceCall(const DeviceCall&) = delete;
  DeviceCall& operator=(const DeviceCall&) = delete;
  ~DeviceCall();

  // Brings the operands in. Throws Shortage.
  void begin(std::uint32_t id, const DeviceOperands& operands);
  // After the operator has returned these.
  void end(c10::ArrayRef<c10::IValue> results);
  // Whether memory has been allocated of which the storage is not known yet.
  [[nodiscard]] static bool has_allocated();
  static void adopt(const DeviceOperands& results);

  [[nodiscard]] bool is_outermost() const { return outermost_; }
  // What the outermost operator has allocated so far, and still has.
  [[nodiscard]] static std::size_t allocated_bytes();
  // Whether the outermost operator has made a tensor without memory, and is now filling it.
  [[nodiscard]] static bool has_promised();

 private:
  void bring_in(std::uint32_t id, const DeviceOperands& operands);

  const std::string& name_;
  Kind kind_;
  bool outermost_;
  Held in_collective_;
};

// Allocates for the job, by way of `allocate` unless the memory is only promised.
c10::DataPtr allocate_in_scope(std::size_t size, const std::function<c10::DataPtr()>& allocate);

// For what bypasses the dispatcher. Those that bring storages in throw Shortage.
bool on_access(c10::StorageImpl& storage);
// Makes sure that this thread's next access is heard, even if it repeats the last.
void listen_again();
std::size_t scope_depth();
void enter_scope();
void leave_scopes(std::size_t depth);
void hold_in_scope(const DeviceOperands& operands, const std::string& who);
// The storage's allocation, without bringing it in. Null if it cannot be managed.
std::shared_ptr<Allocation> manage_storage(c10::StorageImpl& storage);
void pin_storages(const DeviceOperands& operands, const std::string& who);
void end_training_step();

}  // namespace tierline::plugin
