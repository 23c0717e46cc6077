// From a state to its value tree and views.
#include <ATen/EmptyTensor.h>
#include <c10/core/GradMode.h>

#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "tree.h"

namespace tierline::plugin::checkpoint {
namespace {

// The format's limits. The first ends cycles, the second shared containers that multiply.
constexpr std::size_t kMaxNesting = 64;
constexpr std::size_t kMaxValues = 4'000'000;

Json node(const char* type) { return Json::object().with("type", type); }

Json float_text(double value) {
  if (std::isnan(value)) return "nan";
  if (value == 0) return std::signbit(value) ? "-0.0" : "0.0";
  std::array<char, 32> text{};
  return std::string(text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr);
}

Json numbers(c10::IntArrayRef values) { return Json::array({values.begin(), values.end()}); }

// Null for a tensor that can be saved.
const char* flaw_of(const at::Tensor& tensor) {
  if (tensor.is_nested()) return "a nested tensor";
  if (tensor.layout() != c10::kStrided) return "a tensor that is not dense; use to_dense()";
  if (tensor.is_quantized()) return "a quantized tensor";
  if (tensor.is_meta()) return "a meta tensor, which has no values";
  const c10::DispatchKeySet wrappers({c10::DispatchKey::Python, c10::DispatchKey::Functionalize});
  if (!tensor.has_storage() || tensor.key_set().has_any(wrappers)) {
    return "a tensor without memory of its own";
  }
  const std::size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  if (!tensor._is_zerotensor() && tensor.storage().nbytes() < needed) {
    return "a tensor whose storage has been freed";
  }
  return nullptr;
}

// The same values, with all of them in memory as they read.
at::Tensor materialized(const at::Tensor& tensor) {
  if (!tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor()) return tensor;
  const c10::NoGradGuard no_grad;
  return tensor.clone();
}

class Encoder {
 public:
  Encoded run(const c10::IValue& state) && {
    Json tree = value(state);
    const Json contents =
        Json::object().with("state", std::move(tree)).with("views", Json::array(std::move(views_)));
    return {contents.print(), std::move(tensors_)};
  }

 private:
  [[noreturn]] void refuse(const std::string& what) const {
    throw Error("cannot save " + describe(place_) + ": " + what + ".");
  }

  Json value(const c10::IValue& given) {
    if (++values_ > kMaxValues) refuse("the state has over 4,000,000 values; use tensors");
    if (given.isNone()) return {};
    if (given.isBool()) return Json::boolean(given.toBool());
    if (given.isInt()) return given.toInt();
    if (given.isDouble()) return node("float").with("value", float_text(given.toDouble()));
    if (given.isComplexDouble()) {
      return node("complex")
          .with("real", float_text(given.toComplexDouble().real()))
          .with("imag", float_text(given.toComplexDouble().imag()));
    }
    if (given.isString()) {
      if (!Json::is_utf8(given.toStringRef())) refuse("it is not UTF-8; use a tensor for bytes");
      return given.toStringRef();
    }
    if (given.isDevice()) return node("device").with("name", given.toDevice().str());
    if (given.isTensor()) return tensor(given.toTensor());
    if (!given.isList() && !given.isTuple() && !given.isGenericDict()) {
      refuse("a checkpoint cannot hold a value of type " + given.tagKind());
    }
    if (place_.size() == kMaxNesting) refuse("containers nest over 64 deep, or hold themselves");
    if (given.isList()) return items(given.toListRef());
    if (given.isTuple()) return node("tuple").with("items", items(given.toTupleRef().elements()));
    return dict(given.toGenericDict());
  }

  Json inner(c10::IValue key, const c10::IValue& given) {
    place_.push_back(std::move(key));
    Json made = value(given);
    place_.pop_back();
    return made;
  }

  Json items(c10::ArrayRef<c10::IValue> given) {
    std::vector<Json> made;
    for (const c10::IValue& item : given) made.push_back(inner(std::ssize(made), item));
    return Json::array(std::move(made));
  }

  Json dict(const c10::impl::GenericDict& given) {
    std::vector<Json> keys;
    std::vector<Json> values;
    for (const auto& entry : given) {
      keys.push_back(inner(entry.key(), entry.key()));
      values.push_back(inner(entry.key(), entry.value()));
    }
    return node("dict")
        .with("keys", Json::array(std::move(keys)))
        .with("values", Json::array(std::move(values)));
  }

  Json tensor(const at::Tensor& given) {
    if (!given.defined()) return {};
    const auto [seen, is_new] = seen_.try_emplace(given.unsafeGetTensorImpl(), std::ssize(views_));
    if (is_new) {
      if (const char* flaw = flaw_of(given)) refuse(std::string("it is ") + flaw);
      add_view(materialized(given));
    }
    Json made = node("tensor").with("view", seen->second);
    if (!given.requires_grad()) return made;
    return std::move(made).with("requires_grad", Json::boolean(true));
  }

  void add_view(const at::Tensor& tensor) {
    const c10::StorageImpl* storage = tensor.storage().unsafeGetStorageImpl();
    const std::int64_t name = tensor.is_cpu() ? 0 : reinterpret_cast<std::intptr_t>(storage);
    const std::int64_t base =
        tensor.is_cpu() ? reinterpret_cast<std::intptr_t>(storage->data()) : 0;
    views_.push_back(Json::array({
        dotted(place_),
        name,
        base + tensor.storage_offset() * tensor.element_size(),
        std::string(c10::getDtypeNames(tensor.scalar_type()).first),
        tensor.element_size(),
        numbers(tensor.sizes()),
        numbers(tensor.strides()),
        tensor.device().str(),
    }));
    tensors_.push_back(tensor);
  }

  Place place_;
  std::size_t values_ = 0;
  std::unordered_map<const c10::TensorImpl*, std::int64_t> seen_;
  std::vector<Json> views_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace

Encoded encode(const c10::IValue& state) { return Encoder().run(state); }

}  // namespace tierline::plugin::checkpoint
