#pragma once

#include <absl/hash/hash.h>

#include <boost/pfr/core.hpp>

namespace weft {

// A field of an op that may change on every call, such as a scalar or a position. It is left out of
// the plan's key, so MakeRule sees only its default.
template <typename T>
struct Runtime {
  T value = {};

  const T& operator*() const { return value; }
  const T* operator->() const { return &value; }

  friend bool operator==(const Runtime&, const Runtime&) { return true; }
  template <typename H>
  friend H AbslHashValue(H state, const Runtime&) {
    return state;
  }
};

namespace internal {

template <typename T>
void ResetIfRuntime(T&) {}
template <typename T>
void ResetIfRuntime(Runtime<T>& field) {
  field = {};
}

// `op` with its Runtime fields at their defaults.
template <typename Op>
Op KeyOf(Op op) {
  boost::pfr::for_each_field(op, [](auto& field) { ResetIfRuntime(field); });
  return op;
}

}  // namespace internal
}  // namespace weft
