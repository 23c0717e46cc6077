#include "tree.h"

#include <c10/util/StringUtil.h>

#include <utility>

namespace tierline::plugin::checkpoint {
namespace {

std::string key_text(const c10::IValue& key) {
  if (key.isString()) return key.toStringRef();
  return key.isTensor() ? "tensor" : c10::str(key);
}

}  // namespace

std::string describe(const Place& place) {
  std::string text = "state";
  for (const c10::IValue& key : place) {
    text += key.isString() ? "[\"" + key_text(key) + "\"]" : "[" + key_text(key) + "]";
  }
  return text;
}

std::string dotted(const Place& place) {
  if (place.empty()) return "tensor";
  std::string text;
  for (const c10::IValue& key : place) text += key_text(key) + ".";
  text.pop_back();
  return text;
}

at::Tensor view_of(c10::Storage storage, c10::ScalarType type, std::int64_t offset,
                   c10::IntArrayRef shape, c10::IntArrayRef strides) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(type, c10::kStrided, storage.device()));
  at::Tensor made = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys,
                                                             c10::scalarTypeToTypeMeta(type));
  made.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides, offset);
  return made;
}

std::string reason(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  const std::string text = from_torch != nullptr ? from_torch->msg() : error.what();
  return text.substr(0, text.find('\n'));
}

}  // namespace tierline::plugin::checkpoint
