#include "weft/dtensor/autograd/local_map.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/layouts.h"
#include "weft/dtensor/local_crossing.h"
#include "weft/dtensor/reshard.h"

namespace weft {
namespace {

using internal::Context;

// Runs the local graph once, and joins its inputs' gradients.
class LocalBackward {
 public:
  LocalBackward(const std::vector<DTensor>& inputs, std::vector<DTensor> local_inputs,
                std::vector<DTensor> local_outputs, const std::vector<Spec>& outputs)
      : context_(&Context::Of(inputs[0])),
        local_inputs_(std::move(local_inputs)),
        local_outputs_(std::move(local_outputs)),
        outputs_(outputs) {
    for (const DTensor& input : inputs) inputs_.push_back(input.spec());
  }

  std::vector<DTensor> operator()(const std::vector<bool>& wanted, std::span<const DTensor> grads) {
    std::vector<DTensor> local_grads(local_outputs_.size());
    for (size_t i = 0; i < local_outputs_.size(); ++i) {
      if (!grads[i].defined()) continue;
      local_grads[i] =
          internal::LocalGrad(internal::Reshard(grads[i], GradLayout(outputs_[i])), outputs_[i]);
    }
    internal::BackwardPass(std::exchange(local_outputs_, {}), local_grads).Finish();

    std::vector<DTensor> results(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!wanted[i]) continue;
      const Spec layout = GradLayout(inputs_[i]);
      internal::exact::RefuseOwnSum(*context_, layout, "backward of local_map");
      const DTensor grad = local_inputs_.empty() ? DTensor() : local_inputs_[i].grad();
      results[i] = grad.defined() ? internal::GlobalGrad(grad, inputs_[i], layout)
                                  : context_->Constant(layout, 0);
    }
    return results;
  }

 private:
  // Where ranks compute different things, each has a share of a replicated tensor's gradient.
  Spec GradLayout(const Spec& spec) const {
    Placements placements = internal::GradSpec(spec).placements();
    for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
      const auto differs = [&](const Spec& other) { return !other.placement(axis).is_replicate(); };
      if (!differs(spec) && (std::any_of(inputs_.begin(), inputs_.end(), differs) ||
                             std::any_of(outputs_.begin(), outputs_.end(), differs))) {
        placements[axis] = Partial();
      }
    }
    return spec.With(std::move(placements));
  }

  Context* context_;
  std::vector<DTensor> local_inputs_, local_outputs_;
  std::vector<Spec> inputs_, outputs_;
};

}  // namespace

std::vector<DTensor> LocalMap(
    const std::function<std::vector<DTensor>(const std::vector<DTensor>&)>& fn,
    const std::vector<DTensor>& inputs, const std::vector<Spec>& outputs) {
  if (inputs.empty()) Fail("local_map: it needs at least one tensor");
  Context& context = Context::Of(inputs[0]);
  const DeviceMesh& mesh = inputs[0].mesh();
  const bool records = internal::NeedsRecording(inputs);
  const auto check = [&](const Spec& spec, bool differentiated) {
    if (spec.mesh() != mesh) Fail("local_map: {} is not on mesh {}", spec, mesh);
    if (differentiated) internal::CheckDifferentiable(spec, "local_map");
    internal::exact::RefuseOwnSum(context, spec, "local_map");
  };
  for (const DTensor& input : inputs) check(input.spec(), records && input.requires_grad());
  for (const Spec& output : outputs) check(output, records && IsFloat(output.dtype()));

  // Ranks may draw different amounts in `fn`, and must agree again afterwards. So the call counts
  // as one draw, from which its own follow.
  RandomPosition position = context.random.position;
  position.step = static_cast<int64_t>(context.random.NextKey(context.world().seed()));
  // A shard holds only some of a microbatch's rows, so it cannot be placed among the batch's.
  if (position.rows > 0 && std::ranges::any_of(inputs, [](const DTensor& input) {
        return input.ndim() > 0 && input.has_local() && input.local().size(0) != input.size(0);
      })) {
    position = {.step = position.step ^ position.first_row};
  }
  const internal::ScopedValue<internal::RandomState> random(context.random, {.position = position});
  std::vector<DTensor> local_inputs, local_outputs, results;
  if (mesh.Contains(context.rank())) {
    // The function gets handles of its own, so that it may write to them.
    std::vector<DTensor> arguments;
    for (const DTensor& input : inputs) {
      local_inputs.push_back(internal::Alone(input).RequireGrad(records && input.requires_grad()));
      arguments.push_back(local_inputs.back().Redistribute(local_inputs.back().spec()));
    }
    local_outputs = fn(arguments);
    if (local_outputs.size() != outputs.size()) {
      Fail("local_map: the function returned {} tensors for {} specs", local_outputs.size(),
           outputs.size());
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    results.push_back(local_outputs.empty() ? context.Make(outputs[i], {})
                                            : internal::Joined(context, local_outputs[i].local(),
                                                               outputs[i], "local_map"));
  }
  if (records) {
    internal::Record(
        "local_map", inputs, results,
        LocalBackward(inputs, std::move(local_inputs), std::move(local_outputs), outputs));
  }
  return results;
}

}  // namespace weft
