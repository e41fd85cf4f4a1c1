#include "weft/base/error.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/nn/multi_head_attention.h"
#include "weft/dtensor/parallel/parallelize.h"

namespace weft {
namespace {

using Tensors = nn::Module::Tensors;
using EdgeLayouts = std::vector<std::optional<Placement>>;

void CheckCount(const nn::Module& module, const EdgeLayouts& layouts, const Tensors& tensors,
                std::string_view what) {
  if (layouts.size() > tensors.size()) {
    Fail("module {:?} has {} {} layouts, but only {} {}s", module.path(), layouts.size(), what,
         tensors.size(), what);
  }
}

// `rest`, if given, is the layout of any inputs after those in the list.
void PinEdges(nn::Module& module, const ParallelAxis& axis, const EdgeLayouts& inputs,
              const EdgeLayouts& outputs, const std::optional<Placement>& rest = std::nullopt) {
  module.Wrap(nn::Module::Level::kLayouts,
              [=, &module](Tensors tensors, const nn::Module::Call& next) {
                CheckCount(module, inputs, tensors, "input");
                for (size_t i = 0; i < tensors.size(); ++i) {
                  const std::optional<Placement>& layout = i < inputs.size() ? inputs[i] : rest;
                  if (layout) tensors[i] = axis.PinInput(tensors[i], *layout);
                }
                tensors = next(tensors);
                CheckCount(module, outputs, tensors, "output");
                for (size_t i = 0; i < outputs.size(); ++i) {
                  if (outputs[i]) tensors[i] = axis.Pin(tensors[i], *outputs[i]);
                }
                return tensors;
              });
}

[[noreturn]] void FailKind(const nn::Module& module, std::string_view style) {
  Fail("{} takes a Linear or an Embedding, and module {:?} is neither; see ParameterLayout", style,
       module.path());
}

nn::MixtureOfExperts& AsExperts(nn::Module& module, std::string_view style) {
  auto* experts = dynamic_cast<nn::MixtureOfExperts*>(&module);
  if (experts == nullptr) {
    Fail("{} takes a MixtureOfExperts, and module {:?} is not one; see ParameterLayout", style,
         module.path());
  }
  return *experts;
}

}  // namespace

ParallelStyle ColumnWise(const SplitOptions& options) {
  return [options](nn::Module& module, const ParallelAxis& axis) {
    if (auto* linear = dynamic_cast<nn::Linear*>(&module)) {
      const auto [in_dims, inputs_first] = linear->layout();
      const int out_dims = linear->weight().shape().size() - in_dims;
      const int dim = NormalizeDim(options.dim, out_dims, "ColumnWise");
      linear->weight().Place(axis.name(), Shard(inputs_first ? in_dims + dim : dim));
      if (linear->bias() != nullptr) linear->bias()->Place(axis.name(), Shard(dim));
    } else if (auto* embedding = dynamic_cast<nn::Embedding*>(&module)) {
      embedding->weight().Place(axis.name(), Shard(1));
    } else {
      FailKind(module, "ColumnWise");
    }
    PinEdges(module, axis, {Replicate()}, {options.output}, Replicate());
  };
}

ParallelStyle RowWise(const SplitOptions& options) {
  return [options](nn::Module& module, const ParallelAxis& axis) {
    Placement input = Replicate();
    if (auto* linear = dynamic_cast<nn::Linear*>(&module)) {
      const auto [in_dims, inputs_first] = linear->layout();
      const int from_end = NormalizeDim(options.dim, in_dims, "RowWise") - in_dims;
      linear->weight().Place(axis.name(), Shard(inputs_first ? in_dims + from_end : from_end));
      if (linear->bias() != nullptr) linear->bias()->Place(axis.name(), Replicate());
      input = Shard(from_end);
    } else if (auto* embedding = dynamic_cast<nn::Embedding*>(&module)) {
      embedding->weight().Place(axis.name(), Shard(0));
    } else {
      FailKind(module, "RowWise");
    }
    PinEdges(module, axis, {input}, {options.output.value_or(Replicate())}, Replicate());
  };
}

ParallelStyle HeadParallel(const Placement& output) {
  return [output](nn::Module& module, const ParallelAxis& axis) {
    if (dynamic_cast<nn::MultiHeadAttention*>(&module) == nullptr) {
      Fail("HeadParallel takes a MultiHeadAttention, and module {:?} is not one", module.path());
    }
    for (size_t i = 0; i < module.children().size(); ++i) {
      const bool last = module.child_names()[i] == "out";
      (last ? RowWise({.output = output}) : ColumnWise())(*module.children()[i], axis);
    }
  };
}

ParallelStyle SequenceParallel(int position_dim) { return Layouts({Shard(position_dim)}); }

ParallelStyle LossParallel() { return ColumnWise({.dim = -1, .output = Shard(-1)}); }

ParallelStyle ExpertParallel() {
  return [](nn::Module& module, const ParallelAxis& axis) {
    nn::MixtureOfExperts& experts = AsExperts(module, "ExpertParallel");
    for (nn::Parameter* weight : {&experts.gate(), &experts.up(), &experts.down()}) {
      weight->Place(axis.name(), Shard(0));
    }
  };
}

ParallelStyle ExpertTensorParallel(const Placement& output) {
  return [output](nn::Module& module, const ParallelAxis& axis) {
    nn::MixtureOfExperts& experts = AsExperts(module, "ExpertTensorParallel");
    experts.gate().Place(axis.name(), Shard(1));
    experts.up().Place(axis.name(), Shard(1));
    experts.down().Place(axis.name(), Shard(2));
    PinEdges(module, axis, {Replicate()}, {output});
  };
}

ParallelStyle Layouts(EdgeLayouts inputs, EdgeLayouts outputs) {
  return [inputs = std::move(inputs), outputs = std::move(outputs)](nn::Module& module,
                                                                    const ParallelAxis& axis) {
    PinEdges(module, axis, inputs, outputs);
  };
}

ParallelStyle ParameterLayout(std::string name, Placement placement) {
  return [name = std::move(name), placement](nn::Module& module, const ParallelAxis& axis) {
    nn::Parameter* parameter = module.FindOwnParameter(name);
    if (parameter == nullptr) Fail("module {:?} has no parameter {:?}", module.path(), name);
    parameter->Place(axis.name(), placement);
  };
}

}  // namespace weft
