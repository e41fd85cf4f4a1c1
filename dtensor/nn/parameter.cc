#include "weft/dtensor/nn/parameter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/nn/parameter_state.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/random.h"

namespace weft::internal {

ParameterState& ParameterState::Of(const nn::Parameter& parameter) { return parameter.state(); }

DTensor ParameterState::Current(const nn::Parameter& parameter) {
  ParameterState& state = Of(parameter);
  const Context& context = Context::Of(state.value);
  if (context.captures != nullptr)
    context.captures->AddHandle({parameter.state_, &state.substitute});
  const DTensor& tensor = state.substitute.defined() ? state.substitute : state.value;
  if (!state.substitute.defined() && !state.filled && tensor.mesh().Contains(context.rank())) {
    Fail("parameter {} has no values yet: initialise its module or load weights first",
         parameter.name());
  }
  if (const ComputeCopy* copy = state.copy_in_use; copy != nullptr &&
                                                   &StateOf(copy->tensor) == &StateOf(tensor) &&
                                                   !copy->Matches(copy->source)) {
    Fail(
        "parameter {} was written after a wrapper had copied it for this call: write to it before "
        "the call or after its last use",
        parameter.name());
  }
  context.Touch(tensor);
  return tensor;
}

}  // namespace weft::internal

namespace weft::nn {
namespace {

// Returns this rank's shard of `tensor` in the layout `spec`. It is undefined outside that mesh.
Tensor ShardAs(const DTensor& tensor, const Spec& spec) {
  return internal::StateOf(tensor.Detach().Redistribute(spec)).local;
}

// Moves `spec` to another mesh. Axes of the same name keep their placements and their order.
Spec MovedTo(const Spec& spec, const DeviceMesh& mesh, DeviceKind device) {
  Placements placements(mesh.ndim(), Replicate());
  for (int dim = 0; dim < spec.ndim(); ++dim) {
    int level = 0;
    for (int axis : spec.AxesOf(dim)) {
      if (const std::optional<int> same = mesh.FindAxis(spec.mesh().axes()[axis].name)) {
        placements[*same] = Shard(dim, level++);
      }
    }
  }
  return {mesh, spec.shape(), std::move(placements), spec.dtype(), device};
}

}  // namespace

struct Parameter::Identity {
  std::string name;
  Shape shape;
  Init init;
  DType dtype;
  bool buffer;
  bool frozen;
  std::vector<Parameter*> users;  // The first one's module gives the name.
  std::shared_ptr<internal::NameClaim> claim = std::make_shared<internal::NameClaim>();
  bool sparse = false;
};

Parameter::Parameter(std::string name, const Shape& shape, const Init& init, DType dtype,
                     bool buffer)
    : identity_(new Identity{std::move(name), shape, init, dtype, buffer, buffer, {this}}) {
  CheckShape(shape);
  if (!IsFloat(dtype) && init.kind_ != Init::Kind::kConstant) {
    Fail("{} is {}, and only floats can start with random values", identity_->name, dtype);
  }
}

Parameter::~Parameter() { std::erase(identity_->users, this); }

const std::string& Parameter::name() const { return identity_->name; }
const Shape& Parameter::shape() const { return identity_->shape; }
DType Parameter::dtype() const { return identity_->dtype; }
bool Parameter::is_buffer() const { return identity_->buffer; }
bool Parameter::tied() const { return identity_->users.size() > 1; }
bool Parameter::sparse() const { return identity_->sparse && !tied(); }
void Parameter::SetSparse() { identity_->sparse = true; }
bool Parameter::frozen() const { return identity_->frozen; }
bool Parameter::filled() const { return bound() && state_->filled; }
const DTensor& Parameter::value() const { return state().value; }

Parameter::State& Parameter::state() const {
  if (!bound()) Fail("parameter {} is on no mesh yet: call Bind on its module first", name());
  return *state_;
}

const void* Parameter::key() const {
  return bound() ? static_cast<const void*>(state_.get()) : identity_.get();
}

internal::NameClaim& Parameter::claim() const { return *identity_->claim; }

DTensor Parameter::operator*() const {
  DTensor tensor = State::Current(*this);
  const internal::ParameterLayouts& layouts = state_->layouts;
  if (!internal::Context::Of(tensor).in_module || layouts.IsCompute(tensor.spec())) return tensor;
  // No wrapper has prepared it, as when a module reads the parameter of a child that it never
  // calls.
  const Spec spec = layouts.Compute(tensor.spec());
  DTensor whole = Cast(tensor.Redistribute(spec.With(tensor.dtype())), spec.dtype());
  const auto gather = [shard = tensor.Detach(), spec] {
    return internal::StateOf(internal::Reshard(internal::CastShard(shard, spec.dtype()), spec))
        .local;
  };
  internal::StateOf(whole).reload =
      std::make_shared<const internal::Reload>(internal::Reload{gather, /*of_parameter=*/true});
  internal::StateOf(whole).EnsureTraining().read_only = true;
  return whole;
}

void Parameter::Prefix(std::string_view path) {
  if (identity_->users.front() != this) return;
  identity_->name = fmt::format("{}.{}", path, name());
  claim().Rename(name());
}

void Parameter::TieTo(Parameter& source) {
  if (identity_ == source.identity_) return;
  if (shape() != source.shape() || is_buffer() != source.is_buffer()) {
    Fail("cannot tie {} {} to {} {}: they differ in shape or kind", name(), shape(), source.name(),
         source.shape());
  }
  const std::vector<Parameter*> joining = identity_->users;
  if (source.bound() || std::ranges::any_of(joining, &Parameter::bound)) {
    Fail("cannot tie {} to {}: tie parameters before binding their modules", name(), source.name());
  }
  for (Parameter* user : joining) {
    user->identity_ = source.identity_;
    source.identity_->users.push_back(user);
  }
}

void Parameter::Freeze(bool frozen) {
  if (is_buffer() && !frozen) Fail("{} is a buffer, which cannot be trained", name());
  if (identity_->frozen == frozen) return;
  identity_->frozen = frozen;
  for (const Parameter* user : identity_->users) {
    if (user->bound() && user->value().requires_grad() == frozen) {
      user->value().RequireGrad(!frozen);
    }
  }
}

void Parameter::Bind(World& world, const DeviceMesh& mesh, DeviceKind device) {
  for (const Parameter* user : identity_->users) {
    if (user->bound() && user->spec().mesh() == mesh && user->spec().device() == device &&
        &user->value().world() == &world) {
      return Adopt(user->state_);
    }
  }
  const Spec target =
      bound() ? MovedTo(spec(), mesh, device)
              : Spec(mesh, shape(), Placements(mesh.ndim(), Replicate()), dtype(), device);
  auto moved = std::make_shared<State>();
  Tensor shard;
  if (filled()) {
    shard = ShardAs(value(), target);
    moved->filled = true;
  }
  if (bound()) {
    moved->innermost_axes = state_->innermost_axes;
    moved->layouts = state_->layouts;
  }
  moved->value = internal::Context::Of(world).Make(target, std::move(shard));
  if (!frozen()) moved->value.RequireGrad();
  internal::StateOf(moved->value).EnsureTraining().name = identity_->claim;
  Adopt(std::move(moved));
}

void Parameter::Adopt(std::shared_ptr<State> state) {
  const std::shared_ptr<State> left = std::exchange(state_, std::move(state));
  const auto holds_it = [&](const Parameter* user) { return user->state_ == left; };
  // An optimizer or a checkpoint that still has the old tensor must not go on with it unnoticed.
  if (left != nullptr && std::ranges::none_of(identity_->users, holds_it)) {
    internal::Rebind(left->value, spec(), Tensor());
  }
}

void Parameter::SetDType(DType dtype) {
  identity_->dtype = dtype;
  for (const Parameter* user : identity_->users) {
    if (!user->bound() || user->spec().dtype() == dtype) continue;
    const DTensor& tensor = user->value();
    internal::Rebind(tensor, tensor.spec().With(dtype),
                     tensor.has_local() ? tensor.local().Cast(dtype) : Tensor());
  }
}

void Parameter::Place(std::string_view axis, const Placement& placement) {
  if (placement.is_partial()) Fail("parameter {} cannot be placed as {}", name(), placement);
  const Spec placed = spec().With(spec().mesh().Axis(axis), placement);
  std::erase(state_->innermost_axes, axis);
  Respec(placed);
}

void Parameter::PlaceInnermost(std::string_view axis, const Shard& shard) {
  const Spec placed = spec().With(spec().mesh().Axis(axis), shard);
  std::erase(state_->innermost_axes, axis);
  state_->innermost_axes.emplace_back(axis);
  Respec(placed);
}

void Parameter::Respec(Spec spec) {
  for (const std::string& axis_name : state_->innermost_axes) {
    const std::optional<int> axis = spec.mesh().FindAxis(axis_name);
    if (axis && spec.placement(*axis).is_shard()) {
      spec = spec.With(*axis, Shard(spec.placement(*axis).dim()));
    }
  }
  if (spec == this->spec()) return;
  internal::Rebind(value(), spec, value().has_local() ? ShardAs(value(), spec) : Tensor());
}

void Parameter::Fill(const std::function<void(const Box& box, const Tensor& shard)>& write) {
  internal::Context& context = internal::Context::Of(value());
  const DTensor fresh = context.Empty(spec());
  if (fresh.has_local()) {
    write(fresh.box(), fresh.local());
    internal::Rebind(value(), fresh.spec(), fresh.local());
  }
  state_->filled = true;
}

void Parameter::Fill(const Tensor& whole) {
  if (whole.shape() != shape()) {
    Fail("parameter {} has shape {}, and cannot be filled from shape {}", name(), shape(),
         whole.shape());
  }
  Fill([&](const Box& box, const Tensor& shard) {
    shard.device().Run(kernels::Copy{whole.Narrow(box).To(shard.device()), shard});
  });
}

void Parameter::Initialize() {
  Fill([&](const Box& box, const Tensor& shard) {
    const Init& init = identity_->init;
    Device& device = shard.device();
    const auto zero_row = [&] {
      if (init.zero_row_ < 0 || shard.ndim() == 0) return;
      const int64_t row = init.zero_row_ - box.offset[0];
      if (row >= 0 && row < shard.size(0)) device.Run(kernels::Fill{0, shard.Narrow(0, row, 1)});
    };
    if (init.kind_ == Init::Kind::kConstant) {
      device.Run(kernels::Fill{init.shift_, shard});
      zero_row();
      return;
    }
    // 16-bit weights are the f32 ones, rounded once.
    const bool narrow = Widened(dtype()) != dtype();
    const Tensor draws =
        narrow ? Tensor::Empty(shard.device(), box.shape, Widened(dtype())) : shard;
    const internal::RandomDraw draw =
        internal::NamedDraw(value().world().seed(), claim().Key(name()));
    device.Run(kernels::Random{init.kind_ == Init::Kind::kNormal ? kernels::Distribution::kNormal
                                                                 : kernels::Distribution::kUniform,
                               draw.PlaceAt(shape(), box.offset), draws});
    device.Run(kernels::BinaryScalar{kernels::BinaryFn::kMul, draws, init.scale_, false, draws});
    if (init.shift_ != 0) {
      device.Run(kernels::BinaryScalar{kernels::BinaryFn::kAdd, draws, init.shift_, false, draws});
    }
    if (narrow) device.Run(kernels::Copy{draws, shard});
    zero_row();
  });
}

Substitution::Substitution(Parameter& parameter, DTensor tensor) {
  if (tensor.shape() != parameter.shape()) {
    Fail("{} cannot stand in for parameter {}, whose shape is {}", tensor.spec(), parameter.name(),
         parameter.shape());
  }
  previous_ = std::exchange(parameter.state().substitute, std::move(tensor));
  state_ = parameter.state_;
}

Substitution::~Substitution() {
  if (state_ != nullptr) state_->substitute = std::move(previous_);
}

DTensor Substitution::Of(const Parameter& parameter) {
  return parameter.bound() ? parameter.state_->substitute : DTensor();
}

}  // namespace weft::nn
