// From a value tree and its views to a state.
#include <ATen/core/jit_type.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>

#include "tree.h"

namespace tierline::plugin::checkpoint {
namespace {

template <typename Number, typename... Base>
Number parse_number(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error != std::errc() || end != text.end()) throw Malformed("expected a number");
  return number;
}

double parse_float(const Json& text) { return parse_number<double>(text.text()); }

std::string parse_hex(const Json& hex) {
  const std::string_view digits = hex.text();
  if (digits.size() % 2 != 0) throw Malformed("expected pairs of hexadecimal digits");
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2) {
    bytes += static_cast<char>(parse_number<std::uint8_t>(digits.substr(at, 2), 16));
  }
  return bytes;
}

std::vector<std::int64_t> parse_numbers(const Json& array) {
  std::vector<std::int64_t> numbers;
  for (const Json& item : array.items()) numbers.push_back(item.number());
  return numbers;
}

c10::ScalarType parse_dtype(const std::string& name) {
  const auto& types = c10::getStringToDtypeMap();
  const auto found = types.find(name);
  if (found == types.end()) throw Error("this libtorch has no dtype " + name);
  return found->second;
}

c10::IValue numpy_scalar(const Json& node) {
  static const std::map<std::string, c10::ScalarType> kTypes = {
      {"|b1", c10::kBool},         {"|i1", c10::kChar},          {"<i2", c10::kShort},
      {"<i4", c10::kInt},          {"<i8", c10::kLong},          {"|u1", c10::kByte},
      {"<u2", c10::kUInt16},       {"<u4", c10::kUInt32},        {"<u8", c10::kUInt64},
      {"<f2", c10::kHalf},         {"<f4", c10::kFloat},         {"<f8", c10::kDouble},
      {"<c8", c10::kComplexFloat}, {"<c16", c10::kComplexDouble}};
  const auto type = kTypes.find(node["dtype"].text());
  if (type == kTypes.end()) throw Error("libtorch has no NumPy dtype " + node["dtype"].text());
  const std::string bytes = parse_hex(node["hex"]);
  if (bytes.size() != c10::elementSize(type->second)) throw Malformed("its size is wrong");
  const c10::Storage storage({}, std::ssize(bytes), c10::GetCPUAllocator());
  std::memcpy(storage.mutable_data(), bytes.data(), bytes.size());
  const c10::Scalar scalar = view_of(storage, type->second, 0, {}, {}).item();
  // The conversion refuses an unsigned number that is too large.
  return scalar.isIntegral(/*includeBool=*/false) ? c10::IValue(scalar.toLong()) : scalar;
}

bool is_simple(const c10::IValue& value) {
  return value.isInt() || value.isString() || value.isDouble() || value.isComplexDouble() ||
         value.isBool() || value.isTensor() || value.isDevice();
}

// IValue::toIntVector, toTypedDict and their like go by a container's declared type.
c10::TypePtr common_type(const std::vector<c10::IValue>& values) {
  const auto type_of = [](const c10::IValue& value) -> c10::TypePtr {
    if (value.isTensor()) return c10::TensorType::get();
    return is_simple(value) ? value.type() : c10::AnyType::get();
  };
  if (values.empty()) return c10::AnyType::get();
  c10::TypePtr first = type_of(values.front());
  const auto is_alike = [&](const c10::IValue& each) { return type_of(each) == first; };
  return std::ranges::all_of(values, is_alike) ? first : c10::AnyType::get();
}

class Decoder {
 public:
  Decoder(const Json& contents, const std::vector<c10::Storage>& buffers,
          std::optional<c10::Device> device)
      : contents_(contents), buffers_(buffers), device_(device) {}

  c10::IValue run() {
    try {
      return value(contents_["state"]);
    } catch (const Malformed& error) {
      throw Error(describe(place_) + " is malformed: " + error.what() + ".");
    } catch (const std::exception& error) {
      throw Error(describe(place_) + ": " + reason(error) + ".");
    }
  }

 private:
  c10::IValue value(const Json& node) {
    if (node.kind() == kTierlineJsonNull) return {};
    if (node.kind() == kTierlineJsonBool) return node.truth();
    if (node.kind() == kTierlineJsonInt) return node.number();
    if (node.kind() == kTierlineJsonString) return node.text();
    if (node.kind() == kTierlineJsonArray) return list(node);

    const std::string& type = node["type"].text();
    if (type == "tensor") return tensor(node);
    if (type == "sharded") return joined(node);
    if (type == "float") return parse_float(node["value"]);
    if (type == "complex") {
      return c10::complex<double>(parse_float(node["real"]), parse_float(node["imag"]));
    }
    if (type == "str") return parse_hex(node["hex"]);
    if (type == "dict" || type == "ordered_dict" || type == "counter") return dict(node);
    if (type == "tuple" || type == "size") return c10::ivalue::Tuple::create(items(node["items"]));
    if (type == "set" || type == "frozenset") return list(node["items"]);
    if (type == "device") return c10::Device(node["name"].text());
    if (type == "dtype") return parse_dtype(node["name"].text());
    if (type == "numpy_scalar") return numpy_scalar(node);
    if (type == "ndarray" && node.find("shape") != nullptr) {
      throw Error("libtorch has no NumPy dtype " + node["dtype"].text());
    }
    if (type == "ndarray" || type == "bytes" || type == "bytearray") return view(node, c10::kCPU);
    if (type == "int") throw Error("an IValue cannot hold an integer of over 64 bits");
    throw Malformed("no value has the type \"" + type + "\"");
  }

  // After a failure, `place_` stays where it happened.
  c10::IValue inner(c10::IValue key, const Json& node) {
    place_.push_back(std::move(key));
    c10::IValue made = value(node);
    place_.pop_back();
    return made;
  }

  std::vector<c10::IValue> items(const Json& array) {
    std::vector<c10::IValue> made;
    for (const Json& item : array.items()) made.push_back(inner(std::ssize(made), item));
    return made;
  }

  c10::IValue list(const Json& array) {
    std::vector<c10::IValue> values = items(array);
    c10::impl::GenericList made(common_type(values));
    for (c10::IValue& each : values) made.push_back(std::move(each));
    return made;
  }

  c10::IValue dict(const Json& node) {
    const std::vector<Json>& given = node["values"].items();
    if (given.size() != node["keys"].items().size()) throw Malformed("expected a value per key");
    std::vector<c10::IValue> keys;
    std::vector<c10::IValue> values;
    for (const Json& key : node["keys"].items()) {
      keys.push_back(value(key));
      if (!is_simple(keys.back())) {
        throw Error("a c10::Dict cannot have a key of type " + keys.back().tagKind());
      }
      values.push_back(inner(keys.back(), given[values.size()]));
    }
    c10::impl::GenericDict made(common_type(keys), common_type(values));
    for (std::size_t at = 0; at < keys.size(); ++at) made.insert_or_assign(keys[at], values[at]);
    return made;
  }

  at::Tensor tensor(const Json& node) {
    at::Tensor made = view(node, device_);
    const Json* requires_grad = node.find("requires_grad");
    if (requires_grad != nullptr && requires_grad->truth()) made.set_requires_grad(true);
    return made;
  }

  // Zeros, so that pieces that leave a gap cannot show other memory.
  at::Tensor joined(const Json& node) {
    at::Tensor whole;
    std::int64_t filled = 0;
    for (const Json& each : node["pieces"].items()) {
      const at::Tensor piece = view(each, device_);
      if (!whole.defined()) whole = piece.new_zeros(parse_numbers(node["shape"]));
      const std::vector<std::int64_t> offsets = parse_numbers(each["offsets"]);
      if (piece.dim() != whole.dim() || std::ssize(offsets) != whole.dim() ||
          piece.dtype() != whole.dtype()) {
        throw Malformed("a piece does not fit it");
      }
      at::Tensor place = whole;
      for (std::int64_t at = 0; at < whole.dim(); ++at)
        place = place.narrow(at, offsets[at], piece.size(at));
      filled += place.copy_(piece).numel();
    }
    if (!whole.defined() || filled != whole.numel()) throw Malformed("its pieces do not fill it");
    return whole;
  }

  at::Tensor view(const Json& node, std::optional<c10::Device> device) {
    const std::vector<Json>& views = contents_["views"].items();
    const auto number = static_cast<std::size_t>(node["view"].number());
    if (number >= views.size()) throw Malformed("its view does not exist");
    at::Tensor& made = tensors_[number];
    if (made.defined()) return made;

    const Json& layout = views[number];
    const c10::ScalarType type = parse_dtype(layout["dtype"].text());
    const std::int64_t item_size = layout["item_size"].number();
    // The runtime has checked the view's bounds by the size that the manifest states.
    if (std::cmp_not_equal(item_size, c10::elementSize(type)) || c10::isQIntType(type)) {
      throw Malformed("its dtype does not fit its bytes");
    }
    made = view_of(storage(layout, device), type, layout["offset"].number() / item_size,
                   parse_numbers(layout["shape"]), parse_numbers(layout["strides"]));
    return made;
  }

  // A buffer moves as a whole, and once, so that its views go on sharing it.
  c10::Storage storage(const Json& layout, std::optional<c10::Device> device) {
    const auto number = static_cast<std::size_t>(layout["buffer"].number());
    const c10::Storage& host = buffers_.at(number);
    const std::string name = device ? device->str() : layout["device"].text();
    if (name == "cpu") return host;
    c10::Storage& moved = moved_[{number, name}];
    if (moved) return moved;
    try {
      const auto size = static_cast<std::int64_t>(host.nbytes());
      moved = view_of(host, c10::kByte, 0, {size}, {1}).to(c10::Device(name)).storage();
    } catch (const c10::Error& error) {
      throw Error("it cannot go to " + name + " (" + reason(error) + "); pass another device");
    }
    return moved;
  }

  const Json& contents_;
  const std::vector<c10::Storage>& buffers_;
  std::optional<c10::Device> device_;
  Place place_;
  std::map<std::size_t, at::Tensor> tensors_;
  std::map<std::pair<std::size_t, std::string>, c10::Storage> moved_;
};

}  // namespace

c10::IValue decode(const Json& contents, const std::vector<c10::Storage>& buffers,
                   std::optional<c10::Device> device) {
  return Decoder(contents, buffers, device).run();
}

}  // namespace tierline::plugin::checkpoint
