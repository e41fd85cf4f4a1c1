#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {
struct ModuleInternals;
struct ParameterState;
}  // namespace weft::internal

namespace weft::nn {

class Module;

// A parameter's first values. Random ones depend on the world's seed, the parameter's name, and
// which of the living parameters with that name it is. So every mesh gets the same weights.
class Init {
 public:
  static Init Constant(double value) { return {Kind::kConstant, value, 0}; }
  static Init Normal(double deviation) { return {Kind::kNormal, 0, deviation}; }
  static Init Uniform(double low, double high) { return {Kind::kUniform, low, high - low}; }

  // The same values, except that position `row` of the first dim is 0.
  Init WithZeroRow(int64_t row) const {
    Init init = *this;
    init.zero_row_ = row;
    return init;
  }

 private:
  friend class Parameter;
  enum class Kind : uint8_t { kConstant, kNormal, kUniform };

  Init(Kind kind, double shift, double scale) : kind_(kind), shift_(shift), scale_(scale) {}

  Kind kind_;
  double shift_, scale_;
  int64_t zero_row_ = -1;
};

// A named tensor of a module: a weight, or a buffer, which is never trained. It starts as a shape.
// Binding its module gives it a spec, Replicate on every axis; Place changes that; and only Fill or
// Initialize gives it storage.
//
// Tied parameters have one name, dtype and frozen state. Those bound to one mesh and device kind
// are one tensor; those bound to different ones are a tensor each.
class Parameter {
 public:
  Parameter(const Parameter&) = delete;
  ~Parameter();

  // The dotted path, such as "blocks.0.mlp.up.weight".
  const std::string& name() const;
  const Shape& shape() const;
  DType dtype() const;
  bool is_buffer() const;
  // Whether several modules use it, on this mesh or on others.
  bool tied() const;
  // Makes this another use of `source`, whose name and values it takes. They must have one shape,
  // and neither may be bound yet.
  void TieTo(Parameter& source);

  // Backward adds nothing to a frozen parameter's gradient. Buffers are always frozen.
  bool frozen() const;
  void Freeze(bool frozen = true);

  // Whether it is a table that is read only through SparseEmbedding. FullyShard splits such a one,
  // but neither it nor MixedPrecision ever copies it. A tied parameter is never sparse.
  bool sparse() const;
  // Marks it so. Call this before FullyShard or MixedPrecision.
  void SetSparse();

  bool bound() const { return state_ != nullptr; }
  bool filled() const;

  // The stored tensor: the leaf that gathers gradients and that an optimizer updates. Its handles
  // lose their values when the module is bound elsewhere. Throws unless bound.
  const DTensor& value() const;
  const Spec& spec() const { return value().spec(); }

  // What Forward computes with: value() or the Substitution that stands in for it, gathered and
  // cast as FullyShard and MixedPrecision ask. Throws if this rank should hold a shard and has none
  // yet.
  DTensor operator*() const;

  // Sets one axis to Shard or Replicate. Collective if it is filled.
  void Place(std::string_view axis, const Placement& placement);
  // Like Place, but the split stays inside that of any axis which later splits the same dim.
  void PlaceInnermost(std::string_view axis, const Shard& shard);

  // Gives it a new shard, which `write` must fill: contiguous, and at `box` in the whole. A rank
  // outside the mesh allocates nothing and does not call `write`. No traffic.
  void Fill(const std::function<void(const Box& box, const Tensor& shard)>& write);
  // Fills it with this rank's part of `whole`, which must be the same on every rank.
  void Fill(const Tensor& whole);
  // Fills it with the first values that its Init describes.
  void Initialize();

 private:
  friend class Module;
  friend class Substitution;
  friend struct internal::ModuleInternals;
  friend struct internal::ParameterState;
  // All parameters that are tied together share an Identity. Those that are bound to the same place
  // also share a State.
  struct Identity;
  using State = internal::ParameterState;

  Parameter(std::string name, const Shape& shape, const Init& init, DType dtype, bool buffer);

  void Prefix(std::string_view path);
  void Bind(World& world, const DeviceMesh& mesh, DeviceKind device);
  void Adopt(std::shared_ptr<State> state);
  internal::NameClaim& claim() const;
  void SetDType(DType dtype);
  void Respec(Spec spec);
  State& state() const;
  // The key is equal for parameters that are one tensor, or may yet become one.
  const void* key() const;

  std::shared_ptr<Identity> identity_;
  std::shared_ptr<State> state_;
};

// While it lives, Forward sees `tensor` in place of the parameter, in every module that shares its
// value: a gathered or cast version, say. Gradients flow to whatever `tensor` was computed from.
// Substitutions of one parameter must end in reverse order.
class Substitution {
 public:
  Substitution(Parameter& parameter, DTensor tensor);
  Substitution(Substitution&&) noexcept = default;
  ~Substitution();

  // What stands in for `parameter` now; undefined if nothing does.
  static DTensor Of(const Parameter& parameter);

 private:
  std::shared_ptr<Parameter::State> state_;
  DTensor previous_;
};

}  // namespace weft::nn
