// Finds an op's plan, brings the inputs into its layout, runs the op and records it for backward.

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/autograd/op_node.h"
#include "weft/dtensor/autograd/rerun.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/layouts.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/trace.h"

namespace weft::internal {
namespace {

using InputList = std::span<const DTensor* const>;

// Returns text such as "f32[8,16] as S1 and f32[12,4] as S0, on tp=4".
std::string DescribeInputs(Specs specs) {
  const bool one_place = std::all_of(specs.begin(), specs.end(), [&](const Spec& spec) {
    return spec.mesh() == specs[0].mesh() && spec.device() == specs[0].device();
  });
  if (!one_place) return fmt::to_string(fmt::join(specs, " and "));
  std::vector<std::string> parts;
  for (const Spec& spec : specs) {
    parts.push_back(
        fmt::format("{}{} as {}", spec.dtype(), spec.shape(), ToString(spec.placements())));
  }
  return fmt::format("{}, on {}", fmt::join(parts, " and "), specs[0].mesh());
}

DType WidenedIfF16(DType dtype) { return dtype == DType::kF16 ? DType::kF32 : dtype; }

// Whether the op would sum in f32 if its f16 inputs were f32.
bool RunsInF32(const OpType& type, const void* op, Specs inputs) {
  std::vector<Spec> wide;
  for (const Spec& spec : inputs) wide.push_back(spec.With(WidenedIfF16(spec.dtype())));
  try {
    return !Propagate(type.make_rule(op, wide), wide).sums_in_f16;
  } catch (const Error&) {
    return false;
  }
}

// One op at one set of attributes and input specs, as one rank runs it.
class CachedOp : public PlanCache::Entry {
 public:
  CachedOp(Context& context, const OpRef& op, InputList inputs)
      : Entry(op.type), key(op.type->copy(op.op, /*key_only=*/true)) {
    given.reserve(inputs.size());
    for (const DTensor* input : inputs) given.push_back(input->spec());
    try {
      plan = Propagate(op.type->make_rule(key.get(), given), given);
      if (plan.decompose && op.type->decompose == nullptr) Fail("its rule needs a Decompose");
    } catch (const Error& error) {
      throw Error(error.kind(), fmt::format("{}: {}: {}", op.type->name(op.op), error.what(),
                                            DescribeInputs(given)));
    }
    const DeviceMesh& mesh = given[0].mesh();
    on_mesh = mesh.Contains(context.rank());
    widens = plan.sums_in_f16 && RunsInF32(*op.type, key.get(), plan.inputs);
    exact = context.is_exact() && std::ranges::any_of(given, IsFloat, &Spec::dtype);
    direct = on_mesh && !plan.decompose && !widens && !exact && plan.inputs == given;
    tracer = context.world().tracer();
    layout.input_specs = plan.inputs;
    layout.output_specs = plan.outputs;
    if (!on_mesh) return;
    const Dims coordinate = mesh.CoordinateOf(context.rank());
    for (const Spec& spec : plan.inputs) layout.input_boxes.push_back(spec.BoxAt(coordinate));
    for (const Spec& spec : plan.outputs) layout.output_boxes.push_back(spec.BoxAt(coordinate));
    layout.device = &context.device(given[0].device());
    for (int axis = 0; axis < mesh.ndim(); ++axis) {
      layout.first_addend &= plan.outputs[0].placement(axis) != Partial() || coordinate[axis] == 0;
    }
  }

  std::shared_ptr<const void> key;
  std::vector<Spec> given;
  OpPlan plan;
  ShardLayout layout;
  Tracer* tracer = nullptr;
  bool on_mesh = false;
  bool widens = false;  // It runs in f32, and its sums are reduced before they become f16.
  bool exact = false;   // It is an op on floats in exact mode.
  bool direct = false;  // Run takes the inputs as they are.
};

// A call whose plan has been found.
struct Call {
  Context& context;
  const OpRef& op;
  CachedOp& cached;
  bool records;

  std::string_view name() const { return op.type->name(op.op); }
  // Whether the call needs nothing but the op's Run, and has one output.
  bool is_plain() const {
    return cached.direct && !records && context.observer == nullptr &&
           context.captures == nullptr && cached.plan.outputs.size() == 1;
  }
};

[[gnu::noinline]] CachedOp* PlanAndCache(Context& context, const OpRef& op, InputList inputs,
                                         size_t hash) {
  auto cached = std::make_shared<CachedOp>(context, op, inputs);
  context.plans.Insert(hash, cached);
  return cached.get();
}

[[gnu::noinline]] void RequireValues(const OpRef& op, InputList inputs) {
  for (const DTensor* input : inputs) {
    if (!input->has_local()) {
      Fail("{}: {} has no values yet: initialise or load it first", op.type->name(op.op),
           input->spec());
    }
  }
}

// With a fixed extent, the loops unroll.
template <size_t kExtent>
[[gnu::always_inline]] inline Call Prepare(const OpRef& op,
                                           std::span<const DTensor* const, kExtent> inputs) {
  Context& context = Context::Of(*inputs[0]);
  size_t hash = op.hash ^ reinterpret_cast<size_t>(op.type);
  bool needs_grad = false, has_values = true;
  const size_t count = inputs.size();
#pragma GCC unroll 2
  for (size_t i = 0; i < count; ++i) {
    const TensorState& state = StateOf(*inputs[i]);
    if (state.context != &context) Fail("{}: an input is another rank's", op.type->name(op.op));
    // The parts are hashes already; multiplying keeps their order apart.
    hash = hash * 31 + state.spec.hash();
    needs_grad |= state.edge.node != nullptr;
    has_values &= state.local.defined();
  }
  CachedOp* cached = context.plans.Find<CachedOp>(op.type, hash, [&](const CachedOp& entry) {
    if (entry.given.size() != count) return false;
#pragma GCC unroll 2
    for (size_t i = 0; i < count; ++i) {
      if (inputs[i]->spec() != entry.given[i]) return false;
    }
    return op.type->same_key(op.op, entry.key.get());
  });
  if (cached == nullptr) cached = PlanAndCache(context, op, inputs, hash);
  if (!has_values && cached->on_mesh) RequireValues(op, inputs);
  return {context, op, *cached, needs_grad && context.grad_enabled};
}

DTensor NewOutput(const Call& call, int i) {
  const ShardLayout& layout = call.cached.layout;
  return call.context.Make(layout.output_specs[i], *layout.device, layout.output_boxes[i].shape);
}

// An op that calls no kernel works on the memory itself, and is charged for reading its inputs and
// writing its outputs.
[[gnu::noinline]] void RunTraced(const Call& call, const Shards& shards) {
  Tracer& tracer = *call.cached.tracer;
  const size_t events = tracer.events().size();
  const double start = tracer.Now();
  call.op.type->run(call.op.op, shards);
  const auto is_kernel = [](const TraceEvent& e) { return e.kind == TraceEvent::Kind::kKernel; };
  if (std::ranges::any_of(std::span(tracer.events()).subspan(events), is_kernel)) return;
  int64_t bytes = 0;
  for (int i = 0; i < shards.input_count(); ++i) bytes += shards.in(i).bytes();
  for (int i = 0; i < std::ssize(call.cached.plan.outputs); ++i) bytes += shards.out(i).bytes();
  tracer.Add({.dtype = shards.out().dtype(),
              .name = tracer.Intern(call.name()),
              .bytes = bytes,
              .start = start,
              .end = tracer.Now()});
}

[[gnu::always_inline]] inline void RunOnShards(const Call& call, InputList inputs, Inputs outputs) {
  const auto shards = CallBuilder::Make<Shards>(call.cached.layout, inputs, outputs);
  call.cached.tracer == nullptr ? call.op.type->run(call.op.op, shards) : RunTraced(call, shards);
}

DTensor RunView(const Call& call, InputList inputs) {
  const ShardLayout& layout = call.cached.layout;
  Tensor view = call.op.type->view(call.op.op, CallBuilder::Make<Shards>(layout, inputs, Inputs()));
  if (view.shape() != layout.output_boxes[0].shape ||
      view.dtype() != layout.output_specs[0].dtype()) {
    FailRun("{}: View gave {}{} for box {} of {}", call.name(), view.dtype(), view.shape(),
            layout.output_boxes[0], layout.output_specs[0]);
  }
  // A wrapped buffer is written in place, which would show through a view.
  return call.context.Make(layout.output_specs[0], view.wrapped() ? view.Clone() : std::move(view));
}

DTensors RunDecomposed(const Call& call, const DTensors& inputs) {
  const ScopedValue<bool> no_grad(call.context.grad_enabled, false);
  const std::vector<Spec>& expected = call.cached.plan.outputs;
  DTensors outputs = call.op.type->decompose(call.op.op, inputs, expected);
  if (outputs.size() != expected.size()) {
    Fail("{}: Decompose gave {} outputs, not {}", call.name(), outputs.size(), expected.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].shape() != expected[i].shape() || outputs[i].dtype() != expected[i].dtype()) {
      Fail("{}: Decompose gave {} for {}", call.name(), outputs[i].spec(), expected[i]);
    }
    outputs[i] = outputs[i].Detach();  // It may be an input's own handle.
  }
  return outputs;
}

DTensors RunWidened(const Call& call, DTensors inputs) {
  std::vector<const DTensor*> pointers;
  for (DTensor& input : inputs) {
    const bool stays = std::ssize(pointers) < call.op.type->narrow_inputs;
    if (!stays) input = CastShard(input.Detach(), WidenedIfF16(input.dtype()));
    pointers.push_back(&input);
  }
  DTensors outputs;
  if (call.op.type->narrow_inputs == 0) {
    outputs = DispatchAll(call.op, inputs);
  } else {
    outputs = {call.context.Empty(call.cached.plan.outputs[0].With(DType::kF32))};
    if (call.cached.on_mesh) RunOnShards(call, pointers, outputs);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const DType dtype = call.cached.plan.outputs[i].dtype();
    if (dtype != DType::kF16) continue;
    outputs[i] = CastShard(Reshard(outputs[i], outputs[i].spec().Reduced()), dtype);
  }
  return outputs;
}

// Runs the op on inputs that have the plan's layouts.
DTensors RunAsPlanned(const Call& call, const DTensors& inputs) {
  const OpPlan& plan = call.cached.plan;
  if (call.cached.widens) return RunWidened(call, inputs);
  if (plan.decompose) return RunDecomposed(call, inputs);
  std::vector<const DTensor*> pointers;
  pointers.reserve(inputs.size());
  for (const DTensor& input : inputs) pointers.push_back(&input);
  DTensors outputs;
  if (!call.cached.on_mesh) {
    for (const Spec& spec : plan.outputs) outputs.push_back(call.context.Make(spec, {}));
  } else if (call.op.type->view != nullptr) {
    outputs.push_back(RunView(call, pointers));
  } else {
    for (int i = 0; i < std::ssize(plan.outputs); ++i) outputs.push_back(NewOutput(call, i));
    RunOnShards(call, pointers, outputs);
  }
  return outputs;
}

// Runs the op's exact form, or else its ordinary one on inputs in which no sum is split. The inputs
// have the plan's layouts with nothing left pending, and so will the outputs.
DTensors RunExactly(const Call& call, const DTensors& inputs) {
  const ScopedValue<bool> no_grad(call.context.grad_enabled, false);
  const OpPlan& plan = call.cached.plan;
  std::vector<Spec> specs;
  for (const Spec& spec : plan.outputs) specs.push_back(exact::Finished(call.context, spec));
  DTensors outputs;
  if (call.op.type->exact != nullptr) outputs = call.op.type->exact(call.op.op, inputs, specs);
  if (outputs.empty()) {
    DTensors whole = exact::Unfolded(plan, call.op.type->linewise, inputs);
    std::vector<const DTensor*> pointers;
    for (const DTensor& input : whole) pointers.push_back(&input);
    const Call inner = Prepare(call.op, InputList(pointers));
    const auto keep_alive = inner.cached.shared_from_this();
    const OpPlan& used = inner.cached.plan;
    for (size_t i = 0; i < whole.size(); ++i) whole[i] = Reshard(whole[i], used.inputs[i]);
    outputs = RunAsPlanned(inner, whole);
    if (used.folding == OpPlan::Folding::kPicks && IsFloat(outputs[0].dtype())) {
      outputs[0] = exact::FinishPick(outputs[0], used.folded_axes);
    }
    if (plan.folding != OpPlan::Folding::kComputes) return outputs;
  }
  if (outputs.size() != specs.size()) {
    Fail("{}: Exact gave {} outputs, not {}", call.name(), outputs.size(), specs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs[i].Redistribute(specs[i]);
  return outputs;
}

// Whether SelectiveRecompute gives up the results. This depends on global facts alone, because
// reading an input again may take traffic.
bool IsWorthRerunning(const Call& call) {
  const OpPlan& plan = call.cached.plan;
  if (call.op.type->costly || plan.decompose || call.cached.widens) return false;
  if (call.cached.exact && plan.folding != OpPlan::Folding::kNone) return false;
  const auto larger = [&](const Spec& input) {
    return input.shape().product() > plan.outputs[0].shape().product();
  };
  return call.op.type->view != nullptr || call.context.ragged ||
         std::ranges::none_of(plan.inputs, larger);
}

void RerunOpInBackward(const Call& call, const DTensors& inputs, const DTensors& outputs) {
  const std::shared_ptr<CachedOp> cached(call.cached.shared_from_this(), &call.cached);
  const std::shared_ptr<const void> op = call.op.type->copy(call.op.op, /*key_only=*/false);
  OpRef ref = call.op;
  ref.op = op.get();
  RerunInBackward(inputs, outputs, [&context = call.context, cached, op, ref](const DTensors& in) {
    const Call again = {context, ref, *cached, /*records=*/false};
    return cached->exact ? RunExactly(again, in) : RunAsPlanned(again, in);
  });
}

DTensors RunInGeneral(const Call& call, InputList given) {
  // Reshards and decompositions plan too, which may push this plan out of the cache.
  const auto keep_alive = call.cached.shared_from_this();
  const OpPlan& plan = call.cached.plan;
  if (PlanObserver* observer = call.context.observer) {
    observer->OnOp(call.name(), call.cached.given, plan);
  }
  DTensors inputs;
  inputs.reserve(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    call.context.Touch(*given[i]);
    // In x * x, one reshard serves both.
    const bool repeats = i > 0 && &StateOf(*given[i]) == &StateOf(*given[i - 1]) &&
                         plan.inputs[i] == plan.inputs[i - 1];
    inputs.push_back(repeats             ? inputs.back()
                     : call.cached.exact ? exact::InputFor(call.name(), *given[i], plan.inputs[i])
                                         : ReshardForOp(*given[i], plan.inputs[i], call.name()));
  }
  DTensors outputs = call.cached.exact ? RunExactly(call, inputs) : RunAsPlanned(call, inputs);
  if (!call.records) return outputs;
  if (call.context.selective && IsWorthRerunning(call)) RerunOpInBackward(call, inputs, outputs);
  RecordOp(call.op, inputs, outputs);
  return outputs;
}

[[gnu::noinline]] DTensor RunOneInGeneral(const Call& call, InputList inputs) {
  DTensors outputs = RunInGeneral(call, inputs);
  if (outputs.size() != 1) Fail("{} has {} outputs: use ApplyAll", call.name(), outputs.size());
  return std::move(outputs[0]);
}

[[gnu::always_inline]] inline DTensor RunPlain(const Call& call, InputList inputs) {
  DTensor output = NewOutput(call, 0);
  RunOnShards(call, inputs, {&output, 1});
  return output;
}

[[gnu::always_inline]] inline DTensor RunOne(const Call& call, InputList inputs) {
  if (!call.is_plain()) return RunOneInGeneral(call, inputs);
  return call.op.type->view != nullptr ? RunView(call, inputs) : RunPlain(call, inputs);
}

bool IsWritable(const Tensor& local) {
  return local.contiguous() && !local.shared() && !local.wrapped();
}

}  // namespace

DTensor DispatchOne(const OpRef& op, InputList inputs) {
  if (inputs.size() == 2) return RunOne(Prepare(op, inputs.first<2>()), inputs);
  return RunOne(Prepare(op, inputs), inputs);
}

DTensors DispatchAll(const OpRef& op, Inputs inputs) {
  if (inputs.empty()) Fail("{}: it needs at least one tensor", op.type->name(op.op));
  std::vector<const DTensor*> pointers;
  for (const DTensor& input : inputs) pointers.push_back(&input);
  return RunInGeneral(Prepare(op, InputList(pointers)), pointers);
}

bool TryDispatchInPlace(const OpRef& op, InputList inputs) {
  const OpPlan& plan = Prepare(op, inputs).cached.plan;
  if (plan.bytes_received > 0 || plan.outputs[0] != inputs[0]->spec()) return false;
  DispatchInPlace(op, inputs);
  return true;
}

void DispatchInPlace(const OpRef& op, InputList inputs) {
  const Call call = Prepare(op, inputs);
  const DTensor& target = *inputs[0];
  if (call.is_plain() && op.type->run != nullptr && call.cached.plan.outputs[0] == target.spec() &&
      IsWritable(target.local())) {
    StateOf(target).BeginWrite();
    RunOnShards(call, inputs, {&target, 1});
  } else {
    Assign(target, RunOne(call, inputs), call.name());
  }
}

}  // namespace weft::internal
