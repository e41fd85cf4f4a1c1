#include "weft/dtensor/nn/containers.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "weft/base/error.h"

namespace weft::nn {

Module::Tensors Container::Forward(const Tensors&) {
  Fail("module {:?} only holds others: call those one by one, or use a Sequential", path());
}

Module& ModuleList::Append(std::shared_ptr<Module> module) {
  return AddModule(std::to_string(size()), std::move(module));
}

Module& ModuleList::operator[](size_t position) const {
  if (position >= size()) {
    Fail("module {:?} holds {} modules, so it has none at position {}", path(), size(), position);
  }
  return *children()[position];
}

Module& ModuleDict::Insert(const std::string& name, std::shared_ptr<Module> module) {
  return AddModule(name, std::move(module));
}

bool ModuleDict::contains(std::string_view name) const {
  return std::ranges::count(child_names(), name) > 0;
}

Module& ModuleDict::operator[](std::string_view name) const {
  const auto found = std::ranges::find(child_names(), name);
  if (found == child_names().end()) {
    Fail("module {:?} has no module {:?}, only [{}]", path(), name,
         absl::StrJoin(child_names(), ", "));
  }
  return *children()[found - child_names().begin()];
}

}  // namespace weft::nn
