#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/dtensor/nn/arguments.h"
#include "weft/dtensor/nn/parameter.h"

namespace weft::internal {
struct ModuleInternals;
}  // namespace weft::internal

namespace weft::nn {

// A computation with parameters and child modules. Each rank builds its own, with no world, mesh or
// storage; then binds it, places its parameters, and only then fills them, so that no rank ever
// holds a whole model.
class Module {
 public:
  using Tensors = std::vector<DTensor>;
  // The rest of a call. It may be copied, and called again for as long as the module lives.
  using Call = std::function<Tensors(const Tensors& inputs)>;
  using Wrapper = std::function<Tensors(const Tensors& inputs, const Call& next)>;
  // Where a wrapper stands, outermost first. Within a level, a later one goes outside.
  enum class Level : uint8_t { kParameters, kLayouts };

  Module(const Module&) = delete;
  virtual ~Module();

  // Runs the wrappers and then Forward, in a RandomScope and a trace span named path().
  Tensors operator()(const Tensors& inputs, const Arguments& arguments = {});
  // For a module with one input and one output.
  DTensor operator()(const DTensor& input, const Arguments& arguments = {});

  // Its dotted name from the root, whose own is empty. A module is named by the first one that it
  // is added to, so that putting it in a pipeline stage renames nothing.
  const std::string& path() const { return path_; }
  const std::vector<std::shared_ptr<Module>>& children() const { return children_; }
  // The names that it gave its children, in their order.
  const std::vector<std::string>& child_names() const { return child_names_; }

  // These list this module and all below it in a fixed order, parents first, and each thing once.
  // Tied parameters that are bound to different places are listed once for each.
  std::vector<Module*> Modules();
  std::vector<Parameter*> Parameters();
  std::vector<Parameter*> Buffers();
  std::vector<Parameter*> ParametersAndBuffers();
  // Its own alone, by the name it gave them. Null if there is none.
  Parameter* FindOwnParameter(std::string_view name);
  // The names that it gave its own parameters and buffers, in order.
  std::vector<std::string> OwnParameterNames() const;

  // Says where it and all below it live; by default on the world's device kind. If it lived
  // elsewhere, parameters keep their placements on axes of the same name, and filled ones move,
  // which is collective over both meshes. Every rank of `mesh` must call it. One outside gets specs
  // and no storage.
  void Bind(World& world, const DeviceMesh& mesh, std::optional<DeviceKind> device = {});
  // Fills the parameters and buffers in and below it that are not filled yet with their first
  // values. No traffic.
  void Initialize();
  // Sets that of the float parameters in and below it, filled or not. Buffers keep theirs.
  void SetDType(DType dtype);
  // These set the mode of this module and all below it. Modules start in training mode.
  void Train(bool training = true);
  void Eval() { Train(false); }

  // False also while it runs for Pipeline::Evaluate.
  bool training() const { return *training_; }
  bool bound() const { return world_ != nullptr; }
  // Of the last Bind that reached it. They throw if none has.
  World& world() const;
  const DeviceMesh& mesh() const;
  DeviceKind device() const;

  // Puts `wrapper` around every later call.
  void Wrap(Level level, Wrapper wrapper);
  // Makes Forward keep only its inputs, and run again during backward. It then sees the same
  // random numbers, parameters, buffers and mode, and updates no buffer twice. This module's
  // wrappers do not run again.
  void SetRecompute(bool recompute = true) { recompute_ = recompute; }
  // Makes Forward keep little but the results of products and attention, as SelectiveRecompute
  // says. SetRecompute takes precedence.
  void SetSelectiveRecompute(bool selective = true) { selective_ = selective; }

 protected:
  Module();

  virtual Tensors Forward(const Tensors& inputs) = 0;
  // Those of the call that Forward is serving. A child gets them only if they are passed on.
  const Arguments& arguments() const { return arguments_; }

  // The results live as long as this module. Names must differ within it.
  Parameter& AddParameter(std::string name, const Shape& shape, const Init& init);
  Parameter& AddBuffer(std::string name, const Shape& shape, const Init& init,
                       DType dtype = DType::kF32);
  Module& AddModule(const std::string& name, std::shared_ptr<Module> child);
  template <typename T, typename... Args>
  T& Add(const std::string& name, Args&&... args) {
    return static_cast<T&>(AddModule(name, std::make_shared<T>(std::forward<Args>(args)...)));
  }

  // The input of a module that takes one. Throws if there are more or fewer.
  const DTensor& Only(const Tensors& inputs) const;

 private:
  // A private type or function here would hide a user's own of that name in every derived class.
  friend struct internal::ModuleInternals;

  std::string path_;
  bool named_ = false;
  std::vector<std::pair<std::string, std::unique_ptr<Parameter>>> members_;
  std::vector<std::shared_ptr<Module>> children_;
  std::vector<std::string> child_names_;
  std::vector<Module*> named_children_;              // Those whose path comes from this one.
  std::vector<std::pair<Level, Wrapper>> wrappers_;  // Outermost first.
  World* world_ = nullptr;
  std::optional<DeviceMesh> mesh_;
  DeviceKind device_ = DeviceKind::kCpu;
  std::shared_ptr<bool> training_ = std::make_shared<bool>(true);  // A recomputation shares it.
  std::unique_ptr<internal::NameClaim> claim_;
  bool recompute_ = false, selective_ = false;
  Arguments arguments_;
};

// Shows the tree of modules by name and class, with the shape and dtype of each parameter, and once
// it is bound its placements: fmt::print("{}\n", model). It needs no traffic.
std::string format_as(const Module& module);

// Passes each layer's outputs to the next, and its own arguments to all. The layers are its
// children().
class Sequential : public Module {
 public:
  Sequential() = default;
  explicit Sequential(const std::vector<std::shared_ptr<Module>>& layers);

  // Without a name, a layer is called by its position.
  Module& Append(std::shared_ptr<Module> layer);
  Module& Append(const std::string& name, std::shared_ptr<Module> layer);

 protected:
  Tensors Forward(const Tensors& inputs) override;
};

// A function as a module without parameters.
class Lambda : public Module {
 public:
  explicit Lambda(Call function) : function_(std::move(function)) {}

 protected:
  Tensors Forward(const Tensors& inputs) override { return function_(inputs); }

 private:
  Call function_;
};

}  // namespace weft::nn
