#pragma once

#include <any>
#include <memory>
#include <utility>

#include "weft/base/error.h"

namespace weft::nn {

// What a module's call is given beside its tensors, such as a decoder's position and cache. It
// holds one struct of any type, or nothing, and is cheap to copy.
class Arguments {
 public:
  Arguments() = default;
  template <typename T>
  explicit Arguments(T value) : value_(std::make_shared<const std::any>(std::move(value))) {}

  // The struct, or its defaults if the call was given nothing. Throws if it has another type.
  template <typename T>
  T As() const {
    if (value_ == nullptr) return T();
    const T* value = std::any_cast<T>(value_.get());
    if (value == nullptr) Fail("a module was called with arguments of a type that it cannot read");
    return *value;
  }

 private:
  std::shared_ptr<const std::any> value_;
};

}  // namespace weft::nn
