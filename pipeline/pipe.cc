#include "weft/pipeline/pipe.h"

#include <algorithm>
#include <typeinfo>

#include "weft/base/error.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/parallel/fully_shard.h"
#include "weft/pipeline/balance.h"

namespace weft {
namespace {

using Layers = std::vector<std::shared_ptr<nn::Module>>;

struct Place {
  std::optional<DeviceMesh> mesh;
  std::optional<DeviceKind> device;

  void FillFrom(const Place& other) {
    if (!mesh) mesh = other.mesh;
    if (!device) device = other.device;
  }
  friend bool operator==(const Place&, const Place&) = default;
};

// What the layer's parameters and WithDevice say. Neither need say anything.
Place OwnPlace(const PipeLayer& layer) {
  const nn::Parameter* first = nullptr;
  for (const nn::Parameter* parameter : layer.module->ParametersAndBuffers()) {
    if (!parameter->bound()) {
      if (layer.mesh) continue;
      Fail(
          "Pipe: parameter {} of layer {} is on no mesh; Bind the layer, or give it one with "
          "WithDevice",
          parameter->name(), layer.module->path());
    }
    if (first == nullptr) first = parameter;
    const Spec &a = first->spec(), &b = parameter->spec();
    if ((!layer.mesh && a.mesh() != b.mesh()) || (!layer.device && a.device() != b.device())) {
      Fail("Pipe: layer {} has parameters in two places: {} is {}, and {} is {}",
           layer.module->path(), first->name(), a, parameter->name(), b);
    }
  }
  Place place{layer.mesh, layer.device};
  if (first != nullptr) place.FillFrom({first->spec().mesh(), first->spec().device()});
  return place;
}

std::vector<Place> Places(const std::vector<PipeLayer>& layers, DeviceKind default_device) {
  std::vector<Place> places;
  for (const PipeLayer& layer : layers) {
    Place& place = places.emplace_back(OwnPlace(layer));
    if (place.mesh && !place.device) place.device = default_device;
  }
  const auto placed =
      std::ranges::find_if(places, [](const Place& p) { return p.mesh.has_value(); });
  if (placed == places.end()) {
    Fail("Pipe: none of the {} layers has a mesh; give one with WithDevice", layers.size());
  }
  const Place* before = &*placed;
  for (Place& place : places) {
    place.FillFrom(*before);
    before = &place;
  }
  return places;
}

Layers ModulesOf(const std::vector<PipeLayer>& layers) {
  Layers modules;
  for (const PipeLayer& layer : layers) modules.push_back(layer.module);
  return modules;
}

// A class derived from Sequential may do more than call its layers in turn.
bool CanBeCut(const nn::Module& module) {
  return typeid(module) == typeid(nn::Sequential) && !module.children().empty();
}

// The layers of `model`, with nested Sequentials opened where `open` says so.
Layers Flatten(const nn::Module& model, const std::function<bool(nn::Module&)>& open) {
  Layers layers;
  for (const auto& child : model.children()) {
    const Layers parts = CanBeCut(*child) && open(*child) ? Flatten(*child, open) : Layers{child};
    layers.insert(layers.end(), parts.begin(), parts.end());
  }
  return layers;
}

// The innermost layer that `module` begins with, which identifies the place before it.
const nn::Module* FirstLayer(const nn::Module& module) {
  return CanBeCut(module) ? FirstLayer(*module.children()[0]) : &module;
}

// The FirstLayer of the module at `path`; null unless only Sequentials lead to it.
const nn::Module* FindCut(const nn::Module& model, const std::string& path) {
  for (const auto& child : model.children()) {
    if (child->path() == path) return FirstLayer(*child);
    if (const nn::Module* inside = CanBeCut(*child) ? FindCut(*child, path) : nullptr)
      return inside;
  }
  return nullptr;
}

// Makes the balance loss of the experts in `layers` a loss of the stage's own.
void AddLossOf(nn::Module& layers, const std::string& name, Stage& stage) {
  stage.losses.push_back(name);
  stage.forward = [&layers, name, forward = std::move(stage.forward)](const Values& inputs) {
    nn::TakeBalanceLoss(layers);  // Calls from outside the pipeline are no part of its loss.
    Values outputs = forward(inputs);
    return outputs.Add(name, nn::TakeBalanceLoss(layers));
  };
}

// In exact mode each layer has a loss of its own, so that the stages do not regroup their sum.
void AddBalanceLoss(nn::Module& layers, Stage& stage) {
  std::vector<nn::MixtureOfExperts*> routed = nn::MixtureOfExperts::FindAll(layers);
  std::erase_if(routed,
                [](const nn::MixtureOfExperts* layer) { return layer->balance_weight() == 0; });
  if (routed.empty()) return;
  if (!layers.world().exact()) return AddLossOf(layers, "balance_loss", stage);
  for (size_t i = 0; i < routed.size(); ++i)
    AddLossOf(*routed[i], fmt::format("balance_loss.{}", i), stage);
}

}  // namespace

double ParameterElements(nn::Module& layer) {
  int64_t elements = 0;
  for (const nn::Parameter* parameter : layer.Parameters())
    elements += parameter->shape().product();
  return static_cast<double>(elements);
}

Values CallWithValues(nn::Module& module, const Values& inputs, const nn::Arguments& arguments) {
  std::vector<DTensor> tensors;
  for (const auto& [name, tensor] : inputs.entries()) tensors.push_back(tensor);
  tensors = module(tensors, arguments);
  return tensors.size() == 1 ? Values(tensors[0]) : Values(tensors);
}

Stage ModuleStage(std::shared_ptr<nn::Module> module) {
  if (module == nullptr) Fail("ModuleStage: the module is null");
  Stage stage{.mesh = module->mesh(), .device = module->device()};
  stage.parameters = nn::NamedParameters(*module);
  stage.forward = [module = std::move(module)](const Values& values) {
    return CallWithValues(*module, values);
  };
  return stage;
}

PipeLayer WithDevice(PipeLayer layer, const DeviceMesh& mesh) {
  layer.mesh = mesh;
  return layer;
}

PipeLayer WithDevice(PipeLayer layer, DeviceKind device) {
  layer.device = device;
  return layer;
}

PipeLayer WithDevice(PipeLayer layer, const DeviceMesh& mesh, DeviceKind device) {
  return WithDevice(WithDevice(std::move(layer), mesh), device);
}

// Layers without a name take their position in `whole`, before any stage could name them.
Pipe::Pipe(std::shared_ptr<nn::Sequential> whole, World& world)
    : world_(&world), whole_(std::move(whole)) {
  if (whole_->children().empty()) Fail("Pipe: there are no layers");
}

Pipe::Pipe(World& world, const std::vector<PipeLayer>& layers)
    : Pipe(std::make_shared<nn::Sequential>(ModulesOf(layers)), world) {
  const std::vector<Place> places = Places(layers, world.default_device());
  Layers run;
  for (size_t i = 0; i < layers.size(); ++i) {
    run.push_back(layers[i].module);
    if (i + 1 < layers.size() && places[i + 1] == places[i]) continue;
    AddStage(std::exchange(run, {}), *places[i].mesh, places[i].device);
  }
}

Pipe::Pipe(World& world, const nn::Sequential& model)
    : Pipe(world, std::vector<PipeLayer>(model.children().begin(), model.children().end())) {}

void Pipe::AddStage(const Layers& layers, const DeviceMesh& mesh,
                    std::optional<DeviceKind> device) {
  stages_.push_back(std::make_shared<nn::Sequential>(layers));
  stages_.back()->Bind(*world_, mesh, device);
}

Pipe Pipe::SplitAt(World& world, const nn::Sequential& model, const std::vector<std::string>& paths,
                   const std::vector<DeviceMesh>& meshes) {
  if (paths.size() + 1 != meshes.size()) {
    Fail("Pipe: {} split points make {} stages, but there are {} meshes", paths.size(),
         paths.size() + 1, meshes.size());
  }
  Pipe pipe(std::make_shared<nn::Sequential>(model.children()), world);
  std::vector<const nn::Module*> cuts;
  for (const std::string& path : paths) {
    if (cuts.emplace_back(FindCut(model, path)) != nullptr) continue;
    Fail("Pipe: cannot split at {:?}: no layer of the model or of a Sequential in it has that path",
         path);
  }
  const Layers layers = Flatten(model, [&](nn::Module& sequence) {
    return std::ranges::any_of(sequence.Modules(), [&](const nn::Module* part) {
      return std::ranges::count(cuts, part) > 0 && part != FirstLayer(sequence);
    });
  });
  std::vector<Layers::const_iterator> bounds = {layers.begin()};
  for (size_t i = 0; i < cuts.size(); ++i) {
    bounds.push_back(std::find_if(bounds.back() + 1, layers.end(), [&](const auto& layer) {
      return FirstLayer(*layer) == cuts[i];
    }));
    if (bounds.back() != layers.end()) continue;
    Fail("Pipe: cannot split at {:?}: split points must be in order, with a layer before each",
         paths[i]);
  }
  bounds.push_back(layers.end());
  for (size_t i = 0; i < meshes.size(); ++i)
    pipe.AddStage({bounds[i], bounds[i + 1]}, meshes[i], {});
  return pipe;
}

Pipe Pipe::Balanced(World& world, const nn::Sequential& model,
                    const std::vector<DeviceMesh>& meshes,
                    const std::function<double(nn::Module&)>& cost) {
  std::vector<double> costs;
  std::vector<std::string> candidates;
  for (const auto& layer : Flatten(model, [](nn::Module&) { return true; })) {
    const double own = cost ? cost(*layer) : ParameterElements(*layer);
    if (own == 0) continue;
    costs.push_back(own);
    candidates.push_back(layer->path());
  }
  if (costs.size() < meshes.size()) {
    Fail("Pipe: {} stages need as many layers with a cost, but the model has {}", meshes.size(),
         costs.size());
  }
  std::vector<std::string> paths;
  for (const int first : BalancedCuts(costs, static_cast<int>(meshes.size()))) {
    if (first > 0) paths.push_back(candidates[first]);
  }
  return SplitAt(world, model, paths, meshes);
}

nn::Sequential& Pipe::stage(int index) const {
  if (index < 0 || index >= size()) Fail("Pipe: there is no stage {} among {}", index, size());
  return *stages_[index];
}

Pipeline Pipe::Connect(PipelineOptions options, const Adapter& adapt) const {
  for (const nn::Parameter* parameter : whole_->Parameters()) {
    if (parameter->tied()) options.tied.push_back(parameter->name());
  }
  std::vector<Stage> stages;
  for (const auto& module : stages_) {
    stages.push_back(ModuleStage(module));
    // A lone stage does better to gather each block behind the one before it.
    if (size() > 1) stages.back().prepare = [module] { GatherKeptParameters(*module); };
    if (adapt) adapt(*module, stages.back());
    AddBalanceLoss(*module, stages.back());
  }
  return Pipeline(*world_, std::move(stages), std::move(options));
}

}  // namespace weft
