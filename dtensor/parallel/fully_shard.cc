#include "weft/dtensor/parallel/fully_shard.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <typeinfo>

#include "weft/base/error.h"
#include "weft/dtensor/nn/containers.h"
#include "weft/dtensor/nn/parameter_state.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/parallel/parameter_gatherer.h"

namespace weft {
namespace {

using internal::ParameterGatherer;

internal::ParameterLayouts& LayoutsOf(const nn::Parameter* parameter) {
  return internal::ParameterState::Of(*parameter).layouts;
}

// Returns the first dim whose split leaves the fullest rank at most an eighth more elements than a
// split of the best dim would.
int DimToSplit(const Spec& spec, int axis) {
  std::vector<int64_t> largest;
  for (int dim = 0; dim < spec.ndim(); ++dim) {
    const Spec split = spec.With(axis, Shard(dim));
    largest.push_back(split.LargestShardElements());
  }
  const int64_t best = std::ranges::min(largest);
  const auto good = [best](int64_t elements) { return elements <= best + best / 8; };
  return static_cast<int>(std::ranges::find_if(largest, good) - largest.begin());
}

// A plain Sequential often holds all of a model's layers, and may be looped over and never called.
void AddChildren(const nn::Module& module, std::vector<nn::Module*>& blocks) {
  for (const std::shared_ptr<nn::Module>& child : module.children()) {
    nn::Module& part = *child;
    if (typeid(part) == typeid(nn::Sequential) || dynamic_cast<nn::Container*>(&part) != nullptr) {
      AddChildren(part, blocks);
    } else {
      blocks.push_back(&part);
    }
  }
}

std::vector<nn::Module*> ChooseBlocks(nn::Module& root, std::vector<nn::Module*> blocks) {
  if (blocks.empty()) AddChildren(root, blocks);
  const std::vector<nn::Module*> modules = root.Modules();
  const absl::flat_hash_set<const nn::Module*> below(modules.begin() + 1, modules.end());
  for (const nn::Module* block : blocks) {
    if (!below.contains(block)) {
      Fail("block {:?} is not below the module {:?}", block ? block->path() : "", root.path());
    }
  }
  return blocks;
}

void SetComputeDType(nn::Module& root, DType dtype) {
  const size_t scope = root.Modules().size();
  for (const nn::Parameter* parameter : root.Parameters()) {
    internal::ParameterLayouts& layouts = LayoutsOf(parameter);
    if (layouts.compute_dtype && layouts.dtype_scope < scope) continue;
    layouts.compute_dtype = dtype;
    layouts.dtype_scope = scope;
  }
}

// Returns the dtype that all these parameters were told to compute in, if there is one.
std::optional<DType> CommonComputeDType(const std::vector<nn::Parameter*>& parameters) {
  const auto dtype = [](const nn::Parameter* one) { return LayoutsOf(one).compute_dtype; };
  const bool common = std::ranges::all_of(
      parameters, [&](const nn::Parameter* one) { return dtype(one) == dtype(parameters[0]); });
  return common ? dtype(parameters[0]) : std::nullopt;
}

nn::Module::Tensors CastFloats(nn::Module::Tensors tensors, std::optional<DType> dtype) {
  for (DTensor& tensor : tensors) {
    if (dtype && tensor.defined() && IsFloat(tensor.dtype()) && tensor.dtype() != dtype) {
      tensor = Cast(tensor, *dtype);
    }
  }
  return tensors;
}

void GatherAroundBlocks(nn::Module& root, const std::vector<nn::Module*>& blocks,
                        std::optional<DType> dtype) {
  using Tensors = nn::Module::Tensors;
  if (dtype) SetComputeDType(root, *dtype);
  for (const nn::Parameter* one : root.Parameters()) LayoutsOf(one).read_in_place = one->sparse();
  const auto key = [](const nn::Parameter* parameter) {
    return &internal::StateOf(parameter->value());
  };
  absl::flat_hash_map<const void*, int> users;
  for (nn::Module* block : blocks) {
    for (const nn::Parameter* parameter : block->Parameters()) ++users[key(parameter)];
  }
  const auto in_one_block = [&](const nn::Parameter* parameter) {
    return !parameter->tied() && users[key(parameter)] == 1;
  };
  std::vector<nn::Parameter*> shared = root.Parameters();
  std::erase_if(shared, in_one_block);

  const auto gatherer = std::make_shared<ParameterGatherer>();
  gatherer->AddUnit(shared, /*is_block=*/false);
  root.Wrap(nn::Module::Level::kParameters,
            [gatherer, dtype](const Tensors& inputs, const nn::Module::Call& next) {
              return gatherer->Call(ParameterGatherer::kRoot, CastFloats(inputs, dtype), next);
            });
  // The modules inside a block are units too, since they may be called without the block.
  const absl::flat_hash_set<const nn::Module*> is_block(blocks.begin(), blocks.end());
  absl::flat_hash_set<const nn::Module*> wrapped;
  for (nn::Module* block : blocks) {
    for (nn::Module* module : block->Modules()) {
      const std::vector<nn::Parameter*> own = module->Parameters();
      if (own.empty() || !wrapped.insert(module).second) continue;
      const int unit = gatherer->AddUnit(
          own, is_block.contains(module) && std::ranges::any_of(own, in_one_block));
      module->Wrap(nn::Module::Level::kParameters,
                   [gatherer, unit, own](const Tensors& inputs, const nn::Module::Call& next) {
                     return gatherer->Call(unit, CastFloats(inputs, CommonComputeDType(own)), next);
                   });
    }
  }
}

void CheckComputeDType(std::optional<DType> dtype) {
  if (dtype && !IsFloat(*dtype)) Fail("parameters compute in a float dtype, not {}", *dtype);
}

bool IsShardedOver(const nn::Parameter* parameter, const std::string& axis) {
  return std::ranges::count(LayoutsOf(parameter).compute_whole_axes, axis) > 0;
}

void ShardOver(nn::Parameter* parameter, const std::string& axis,
               const FullyShardOptions& options) {
  const Spec& spec = parameter->spec();
  const int number = spec.mesh().Axis(axis);
  if (spec.placement(number).is_shard() || IsShardedOver(parameter, axis)) return;
  internal::ParameterLayouts& layouts = LayoutsOf(parameter);
  layouts.compute_whole_axes.push_back(axis);
  if (options.level == ShardLevel::kOptimizer) layouts.gradient_whole_axes.push_back(axis);
  if (spec.ndim() > 0) parameter->PlaceInnermost(axis, Shard(DimToSplit(spec, number)));
}

}  // namespace

void FullyShard(nn::Module& root, std::string_view axis, const FullyShardOptions& options) {
  FullyShard(root, {std::string(axis)}, options);
}

void FullyShard(nn::Module& root, const std::vector<std::string>& axes,
                const FullyShardOptions& options) {
  CheckComputeDType(options.compute_dtype);
  const std::vector<nn::Module*> blocks = ChooseBlocks(root, options.blocks);
  const std::vector<nn::Parameter*> parameters = root.Parameters();
  for (const std::string& axis : axes) {
    for (const nn::Parameter* parameter : parameters) {
      const Spec& spec = parameter->spec();
      spec.mesh().Axis(axis);
      // Another stage on the same mesh may have sharded a tied one.
      if (IsShardedOver(parameter, axis) && !parameter->tied()) {
        Fail("cannot shard {} over {}: it is {} already", parameter->name(), axis, spec);
      }
    }
  }
  for (nn::Parameter* parameter : parameters) {
    for (const std::string& axis : axes) ShardOver(parameter, axis, options);
    LayoutsOf(parameter).keep_compute_copy |=
        options.keep_gathered || options.level != ShardLevel::kParameters;
  }
  GatherAroundBlocks(root, blocks, options.compute_dtype);
}

void GatherKeptParameters(nn::Module& root) { ParameterGatherer::GatherKept(root.Parameters()); }

void MixedPrecision(nn::Module& root, DType dtype, const std::vector<nn::Module*>& blocks) {
  CheckComputeDType(dtype);
  GatherAroundBlocks(root, ChooseBlocks(root, blocks), dtype);
}

}  // namespace weft
