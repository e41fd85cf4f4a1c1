#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "weft/dtensor/nn/module.h"

// Modules that only hold others, for a parent that calls those itself.
namespace weft::nn {

// What ModuleList and ModuleDict have in common. Calling one throws.
class Container : public Module {
 public:
  // How many modules it holds.
  size_t size() const { return children().size(); }

 protected:
  Container() = default;

 private:
  Tensors Forward(const Tensors& inputs) final;
};

// Holds modules by position, which is also their name: "layers.0".
class ModuleList : public Container {
 public:
  // Adds a module at the end.
  Module& Append(std::shared_ptr<Module> module);
  // Makes a T of these arguments, and adds it at the end.
  template <typename T, typename... Args>
  T& Emplace(Args&&... args) {
    return static_cast<T&>(Append(std::make_shared<T>(std::forward<Args>(args)...)));
  }

  // Throws if there is no such position.
  Module& operator[](size_t position) const;
};

// Holds modules by name, in the order in which they were added.
class ModuleDict : public Container {
 public:
  // Adds a module. Throws if the name is taken.
  Module& Insert(const std::string& name, std::shared_ptr<Module> module);
  // Makes a T of these arguments, and adds it under `name`.
  template <typename T, typename... Args>
  T& Emplace(const std::string& name, Args&&... args) {
    return Add<T>(name, std::forward<Args>(args)...);
  }

  // Whether it has a module of this name.
  bool contains(std::string_view name) const;
  // Throws, listing the names, if there is none.
  Module& operator[](std::string_view name) const;
};

}  // namespace weft::nn
