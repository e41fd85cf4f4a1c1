#include "weft/dtensor/plan/propagation.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <tuple>

#include "weft/base/error.h"
#include "weft/dtensor/plan/redistribution.h"

namespace weft::internal {
namespace {

template <typename Range, typename T>
bool Has(const Range& range, const T& value) {
  return std::find(range.begin(), range.end(), value) != range.end();
}

// Whether `axes` cut lengths `a` and `b` at the same fractions.
bool SameCuts(int64_t a, int64_t b, std::span<const int> axes, const DeviceMesh& mesh) {
  if (a == b || axes.empty()) return true;
  const int64_t parts = mesh.size(axes[0]);
  if (parts == 1) return SameCuts(a, b, axes.subspan(1), mesh);
  if (a == 0 || b == 0) return false;
  const int64_t chunk_a = (a + parts - 1) / parts, chunk_b = (b + parts - 1) / parts;
  return static_cast<__int128>(chunk_a) * b == static_cast<__int128>(chunk_b) * a &&
         SameCuts(chunk_a, chunk_b, axes.subspan(1), mesh) &&
         SameCuts(a % chunk_a, b % chunk_b, axes.subspan(1), mesh);
}

}  // namespace

// The search for one plan. Each mesh axis takes one Role; the roles fix every tensor's placements.
class Propagation {
 public:
  Propagation(const Rule& rule, std::span<const Spec> inputs)
      : rule_(rule), inputs_(inputs), mesh_(inputs[0].mesh()) {
    CheckInputs();
    for (const Rule::Output& output : rule_.outputs_) output_shapes_.push_back(ShapeOf(output));
  }

  OpPlan Search() {
    // Keeping what the inputs have is nearly always free, and then nothing can beat it.
    std::vector<std::vector<Role>> options;
    Roles roles = {};
    int64_t combinations = 1;
    for (int axis = 0; axis < mesh_.ndim(); ++axis) {
      options.push_back(RolesFor(axis));
      roles[axis] = options[axis][0];
      combinations *= std::ssize(options[axis]);
    }
    Consider(roles);
    if (!best_ || best_->bytes_received > 0) {
      if (combinations <= kMaxCombinations) {
        TryAll(options, roles, 0);
      } else {
        Descend(options);
      }
    }
    NoteFolding(*best_);
    return *std::move(best_);
  }

 private:
  static constexpr int64_t kMaxCombinations = 2048;

  // Splits a factor, keeps a set of inputs Partial, or neither: everything is replicated.
  struct Role {
    char factor = 0;
    const Rule::PartialSet* partial = nullptr;

    friend bool operator==(const Role&, const Role&) = default;
  };
  using Roles = std::array<Role, kMaxMeshAxes>;
  // Among axes that split one factor, lower levels cut first.
  using Levels = std::array<int, kMaxMeshAxes>;

  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool Decomposes(char factor) const { return Has(rule_.decomposed_, factor); }

  void CheckInputs() {
    if (rule_.inputs_.size() != inputs_.size()) {
      Fail("it takes {} inputs, not {}", rule_.inputs_.size(), inputs_.size());
    }
    sizes_.fill(-1);
    for (int i = 0; i < input_count(); ++i) {
      const Spec& spec = inputs_[i];
      if (spec.mesh() != mesh_) Fail("the inputs are on different meshes");
      if (spec.device() != inputs_[0].device()) {
        Fail("the inputs are on different devices, {} and {}", inputs_[0].device(), spec.device());
      }
      const std::string& factors = rule_.inputs_[i];
      if (std::ssize(factors) != spec.ndim()) {
        Fail("input {} must have {} dims, not {}", i, factors.size(), spec.ndim());
      }
      for (int dim = 0; dim < spec.ndim(); ++dim) {
        const char factor = factors[dim];
        if (factor == '_') continue;
        if (sizes_[factor] < 0) {
          sizes_[factor] = spec.shape()[dim];
          factors_ += factor;
        } else if (sizes_[factor] != spec.shape()[dim] && !Decomposes(factor)) {
          Fail("sizes differ: dim {} of input {} is {} where {} is needed", dim, i,
               spec.shape()[dim], sizes_[factor]);
        }
      }
    }
  }

  Shape ShapeOf(const Rule::Output& output) const {
    if (output.shape) {
      if (output.shape->size() != std::ssize(output.factors)) {
        Fail("the rule's output {:?} does not fit shape {}", output.factors, *output.shape);
      }
      return *output.shape;
    }
    Shape shape;
    for (char factor : output.factors) {
      if (factor != '_' && sizes_[factor] < 0) Fail("the rule gives factor {} no size", factor);
      shape.push_back(factor == '_' ? 1 : sizes_[factor]);
    }
    return shape;
  }

  bool MaySplit(char factor) const {
    if (factor == '_' || Has(rule_.whole_, factor)) return false;
    return Has(rule_.reduced_, factor) || Decomposes(factor) ||
           std::all_of(rule_.outputs_.begin(), rule_.outputs_.end(),
                       [&](const Rule::Output& output) { return Has(output.factors, factor); });
  }

  // Whether one result takes in all the elements along this factor.
  bool Folds(char factor) const {
    const auto lacks = [&](const Rule::Output& output) { return !Has(output.factors, factor); };
    return factor != 0 && (Decomposes(factor) || std::ranges::any_of(rule_.outputs_, lacks));
  }

  void NoteFolding(OpPlan& plan) const {
    if (std::ranges::none_of(factors_, [&](char factor) { return Folds(factor); })) return;
    if (rule_.moves_ && rule_.reductions_.empty()) return;
    const bool picks = rule_.moves_ || (!rule_.reductions_.empty() &&
                                        std::ranges::none_of(rule_.reductions_, IsLinear));
    plan.folding = picks ? OpPlan::Folding::kPicks : OpPlan::Folding::kComputes;
    for (int axis = 0; axis < mesh_.ndim(); ++axis) {
      if (Folds(best_roles_[axis].factor)) plan.folded_axes |= 1U << axis;
    }
  }

  // The factor of input `i` that `axis` cuts now, or 0.
  char FactorCutBy(int i, int axis) const {
    const Placement& placement = inputs_[i].placement(axis);
    return placement.is_shard() ? rule_.inputs_[i][placement.dim()] : '\0';
  }

  // Those that keep an input as it is come first, then replication, then the other splits.
  std::vector<Role> RolesFor(int axis) const {
    std::vector<Role> roles;
    const auto add = [&](const Role& role) {
      if (!Has(roles, role)) roles.push_back(role);
    };
    for (int i = 0; i < input_count(); ++i) {
      const Placement& placement = inputs_[i].placement(axis);
      if (placement.is_shard() && MaySplit(FactorCutBy(i, axis))) add({FactorCutBy(i, axis)});
      if (!placement.is_partial()) continue;
      for (const Rule::PartialSet& set : rule_.partial_sets_) {
        // Padding a shard with zeros would be free now, and cost more when the sum is needed.
        const auto is_shard = [&](int member) { return FactorCutBy(member, axis) != 0; };
        if (set.op == placement.op() && Has(set.inputs, i) &&
            std::none_of(set.inputs.begin(), set.inputs.end(), is_shard)) {
          add({0, &set});
        }
      }
    }
    add({});
    for (char factor : factors_) {
      if (MaySplit(factor) && !Decomposes(factor)) add({factor});
    }
    return roles;
  }

  void TryAll(const std::vector<std::vector<Role>>& options, Roles& roles, int axis) {
    if (axis == mesh_.ndim()) return Consider(roles);
    for (const Role& role : options[axis]) {
      roles[axis] = role;
      TryAll(options, roles, axis + 1);
    }
  }

  // For meshes of many axes: improves one axis at a time until none can be.
  void Descend(const std::vector<std::vector<Role>>& options) {
    Consider({});
    for (Roles start = {}; true; start = best_roles_) {
      for (int axis = 0; axis < mesh_.ndim(); ++axis) {
        for (const Role& role : options[axis]) {
          Roles roles = best_roles_;
          roles[axis] = role;
          Consider(roles);
        }
      }
      if (best_roles_ == start) return;
    }
  }

  // Tries the nesting order of each input in turn. Axes that it does not use go inside.
  void Consider(const Roles& roles) {
    std::vector<Levels> tried;
    for (int i = 0; i < input_count(); ++i) {
      Levels levels = {};
      for (int axis = 0; axis < mesh_.ndim(); ++axis) {
        const char factor = roles[axis].factor;
        const auto shares = [&](const Role& role) { return role.factor == factor; };
        if (factor == 0 || std::count_if(roles.begin(), roles.end(), shares) == 1) continue;
        levels[axis] = kMaxMeshAxes + axis;
        if (FactorCutBy(i, axis) != factor) continue;
        const std::span<const int> axes = inputs_[i].AxesOf(inputs_[i].placement(axis).dim());
        levels[axis] = static_cast<int>(std::find(axes.begin(), axes.end(), axis) - axes.begin());
      }
      if (Has(tried, levels)) continue;
      tried.push_back(levels);
      Evaluate(roles, levels);
    }
  }

  Placement OutputPlacement(const std::string& factors, const Role& role, int level) const {
    if (role.partial != nullptr) return Partial(role.partial->op);
    if (role.factor == 0) return Replicate();
    if (const size_t dim = factors.find(role.factor); dim != factors.npos) {
      return Shard(static_cast<int>(dim), level);
    }
    const size_t reduction = rule_.reduced_.find(role.factor);
    if (reduction == std::string::npos) return Replicate();
    return Partial(rule_.reductions_[reduction]);
  }

  Placement InputPlacement(int i, int axis, const Role& role, int level) const {
    if (role.partial != nullptr && Has(role.partial->inputs, i)) return Partial(role.partial->op);
    if (const size_t dim = rule_.inputs_[i].find(role.factor); dim != std::string::npos) {
      if (Decomposes(role.factor) && mesh_.size(axis) > 1 &&
          inputs_[i].placement(axis).is_replicate()) {
        return Replicate();
      }
      return Shard(static_cast<int>(dim), level);
    }
    if (Has(rule_.addends_, i)) {
      const Placement output = OutputPlacement(rule_.outputs_[0].factors, role, level);
      if (output.is_partial()) return output;
    }
    return Replicate();
  }

  bool KeepsBoxes(const Spec& output, const std::string& factors) const {
    for (int dim = 0; dim < output.ndim(); ++dim) {
      if (!Decomposes(factors[dim]) &&
          !SameCuts(output.shape()[dim], sizes_[factors[dim]], output.AxesOf(dim), mesh_)) {
        return false;
      }
    }
    return true;
  }

  // Keeps the plan that these roles give, if it is valid and the best so far.
  void Evaluate(const Roles& roles, const Levels& levels) {
    OpPlan plan;
    Placements placements(mesh_.ndim(), Replicate());
    for (size_t o = 0; o < rule_.outputs_.size(); ++o) {
      const Rule::Output& output = rule_.outputs_[o];
      const DType dtype = output.dtype.value_or(inputs_[0].dtype());
      for (int axis = 0; axis < mesh_.ndim(); ++axis) {
        placements[axis] = OutputPlacement(output.factors, roles[axis], levels[axis]);
      }
      if (!WhyPartialsClash(placements, dtype).empty()) return;
      plan.outputs.emplace_back(mesh_, output_shapes_[o], placements, dtype, inputs_[0].device());
      if (!KeepsBoxes(plan.outputs.back(), output.factors)) return;
    }
    int changes = 0;
    const double imbalance = Imbalance(roles);
    double cost = 0;
    for (int i = 0; i < input_count(); ++i) {
      const Spec& from = inputs_[i];
      for (int axis = 0; axis < mesh_.ndim(); ++axis) {
        placements[axis] = InputPlacement(i, axis, roles[axis], levels[axis]);
      }
      if (!WhyPartialsClash(placements, from.dtype()).empty()) return;
      const Spec to = from.With(placements);
      plan.inputs.push_back(to == from ? from : to);
      if (to == from) continue;
      for (int axis = 0; axis < mesh_.ndim(); ++axis) {
        changes += to.placement(axis) != from.placement(axis);
      }
      plan.bytes_received =
          Saturate(plan.bytes_received + static_cast<__int128>(SizeOf(from.dtype())) *
                                             ElementsReceived(PlanRedistribution(from, to)));
      cost = static_cast<double>(plan.bytes_received) * imbalance;
      if (best_ && cost > best_cost_) return;
    }
    if (best_ && std::tuple(cost, changes, LargestShards(plan)) >=
                     std::tuple(best_cost_, best_changes_, LargestShards(*best_))) {
      return;
    }
    for (int axis = 0; axis < mesh_.ndim(); ++axis) {
      if (mesh_.size(axis) == 1) continue;
      plan.decompose |= Decomposes(roles[axis].factor);
      for (const Spec& output : plan.outputs) {
        const Placement& placement = output.placement(axis);
        plan.sums_in_f16 |= output.dtype() == DType::kF16 && placement.is_partial() &&
                            IsLinear(placement.op()) && !rule_.moves_;
      }
    }
    best_ = std::move(plan);
    best_roles_ = roles;
    best_cost_ = cost;
    best_changes_ = changes;
  }

  // How many times the average rank's work the fullest rank has. All wait for that rank, and a move
  // brings it as much more than the others.
  double Imbalance(const Roles& roles) const {
    double imbalance = 1;
    for (const char factor : factors_) {
      int64_t parts = 1;
      for (int axis = 0; axis < mesh_.ndim(); ++axis) {
        if (roles[axis].factor == factor) parts *= mesh_.size(axis);
      }
      const int64_t size = sizes_[factor];
      if (size % parts == 0) continue;
      const int64_t fullest = size / parts + 1;
      imbalance *= static_cast<double>(fullest * parts) / static_cast<double>(size);
    }
    return imbalance;
  }

  // The elements of the inputs that the first rank holds, whose shards are the largest.
  int64_t LargestShards(const OpPlan& plan) const {
    __int128 elements = 0;
    for (const Spec& spec : plan.inputs) {
      elements += spec.LargestShardElements();
    }
    return Saturate(elements);
  }

  const Rule& rule_;
  std::span<const Spec> inputs_;
  const DeviceMesh& mesh_;
  std::string factors_;             // Those of the inputs, in order of appearance.
  std::array<int64_t, 128> sizes_;  // By factor; -1 if no input has it.
  std::vector<Shape> output_shapes_;

  std::optional<OpPlan> best_;
  Roles best_roles_ = {};
  double best_cost_ = 0;
  int best_changes_ = 0;
};

OpPlan Propagate(const Rule& rule, std::span<const Spec> inputs) {
  return Propagation(rule, inputs).Search();
}

}  // namespace weft::internal
