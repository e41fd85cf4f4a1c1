#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <vector>

#include "weft/dtensor/autograd/captures.h"
#include "weft/dtensor/dtensor.h"
#include "weft/dtensor/name_claim.h"
#include "weft/dtensor/plan/plan_cache.h"
#include "weft/dtensor/plan/propagation.h"
#include "weft/dtensor/plan/redistribution.h"
#include "weft/dtensor/random_state.h"

namespace weft::internal {

class MeanDivisors;
class SavedTensor;
namespace exact {
class GradientBins;
struct RowSplit;
}  // namespace exact

// Converts between a DTensor and the pointer to its state.
struct TensorHandles {
  static DTensor From(std::shared_ptr<TensorState> state) {
    DTensor tensor;
    tensor.state_ = std::move(state);
    return tensor;
  }
  static std::weak_ptr<TensorState> Weak(const DTensor& tensor) { return tensor.state_; }
};

// Lets an op's Grad add a gradient straight to what has been summed so far, which saves a tensor
// and a pass over it.
class GradientSums {
 public:
  // Returns the sum that the gradient of this input of the running node is bound for, or null if
  // there is none yet or something must see the gradient first. It may have a wider dtype than the
  // input. Grad may add to it and leave that gradient undefined. All ranks must decide alike.
  virtual DTensor* Find(int input) = 0;

 protected:
  ~GradientSums() = default;
};

// An observer is told what a rank's ops do, for tools that explain it.
class PlanObserver {
 public:
  virtual ~PlanObserver() = default;
  // Before an op reshards its inputs and runs.
  virtual void OnOp(std::string_view op, std::span<const Spec> inputs, const OpPlan& plan) = 0;
  // Before any redistribution or move. `op` is the op that needs it, or empty if it was asked for.
  virtual void OnSteps(std::string_view op, const std::vector<Step>& steps) = 0;
};

// The state that one rank's DTensors share.
class Context {
 public:
  explicit Context(World& world) : world_(world), rank_(world.rank()) {}
  static Context& Of(World& world);
  static Context& Of(const DTensor& tensor) { return *StateOf(tensor).context; }

  World& world() const { return world_; }
  bool is_exact() const { return world_.exact(); }
  // The world's, or one that is in no mesh under a SpecsOnlyScope.
  int rank() const { return rank_; }
  Device& device(DeviceKind kind) {
    Device*& device = devices_[static_cast<int>(kind)];
    if (device == nullptr) device = &world_.device(kind);
    return *device;
  }

  bool is_dry_run() { return device(DeviceKind::kCpu).kind() == DeviceKind::kMeta; }

  // A tensor with this shard, which is not checked. `local` may be undefined.
  DTensor Make(const Spec& spec, Tensor local);
  // A tensor with a new shard of this shape, which is not checked.
  DTensor Make(const Spec& spec, Device& device, const Shape& shard);
  // A tensor whose shard is allocated and not initialised. Throws if the mesh has ranks that the
  // world does not.
  DTensor Empty(const Spec& spec);
  // A tensor of one value, all of whose elements share one element's memory.
  DTensor Constant(const Spec& spec, Scalar value);
  // Throws if the mesh has ranks that the world does not.
  void CheckMesh(const DeviceMesh& mesh);

  // For a tensor of this global shape, which `op` draws.
  RandomDraw NextDraw(std::string_view op, const Shape& shape) {
    return {random.NextKey(world_.seed()), random.FirstElement(op, shape)};
  }

  // Whatever reads or writes a tensor's value calls this first.
  void Touch(const DTensor& tensor) const {
    if (captures != nullptr) captures->AddTensor(tensor);
  }

  PlanCache plans;
  bool grad_enabled = true;
  bool strict = false;
  bool in_backward = false;  // Not during Recompute's second call, which must repeat its first.
  bool recomputing = false;  // Set during that second call.
  bool selective = false;    // Whether ops are inside SelectiveRecompute.
  bool ragged = false;       // Whether shapes differ between ranks, as inside ThroughExperts.
  bool in_module = false;    // Whether a module's Forward is running.
  bool evaluating = false;   // Dropout is off, and modules act as they do after Eval.
  bool narrow_sums = false;  // Gradients and bf16 activations are summed over ranks as bf16.
  RandomState random;
  int64_t next_node = 0;
  // If set, takes over the saving of tensors for backward. See Recompute.
  std::function<SavedTensor(const DTensor&)>* save_hook = nullptr;
  GradientSums* gradient_sums = nullptr;  // Set while a node of a backward pass runs.
  PlanObserver* observer = nullptr;
  Captures* captures = nullptr;           // Set during Recompute's first call.
  MeanDivisors* mean_divisors = nullptr;  // Set while a microbatch's loss is computed.
  // In exact mode, these are set while a batch runs in microbatches.
  const exact::RowSplit* row_split = nullptr;
  exact::GradientBins* gradient_bins = nullptr;
  std::shared_ptr<NameClaim::Registry> names = std::make_shared<NameClaim::Registry>();

 private:
  friend class SpecsOnlyScope;

  World& world_;
  int rank_;
  std::array<Device*, 3> devices_ = {};
  std::optional<DeviceMesh> last_checked_mesh_;
};

// While it lives, the rank acts as if it were outside every mesh: ops give specs, with no storage,
// kernels or traffic.
class SpecsOnlyScope {
 public:
  explicit SpecsOnlyScope(Context& context) : rank_(context.rank_, -1), plans_(context.plans, {}) {}

 private:
  ScopedValue<int> rank_;
  ScopedValue<PlanCache> plans_;  // Cached plans are for one rank.
};

// The shard, contiguous and ready to be written in place: it is copied first if another tensor
// could see the write. Autograd is not told.
const Tensor& MutableLocal(const DTensor& tensor);

// Casts each rank's shard on its own, so a Partial stays one. Autograd is not told.
DTensor CastShard(const DTensor& tensor, DType dtype);

// Gives every handle of `tensor` a new spec and shard. A leaf stays a leaf, with its hooks and
// without its gradient.
void Rebind(const DTensor& tensor, const Spec& spec, Tensor local);

}  // namespace weft::internal
