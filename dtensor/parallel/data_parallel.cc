#include "weft/dtensor/parallel/data_parallel.h"

#include <algorithm>
#include <map>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/optim/gradients.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft {
namespace {

using internal::Context;

struct Member {
  std::string_view name;
  DTensor parameter;
  std::shared_ptr<internal::Node> leaf;
  std::vector<int> batch_axes;
  bool arrived = false;
  bool used = false;  // Whether it had a gradient when its bucket started.
};

// One all-reduce, and the part of its buffer that each gradient has.
struct Reduction {
  std::vector<std::pair<const Member*, Tensor>> parts;
  Work work;
};

// Takes the gradient off its leaf, as a Partial along every batch axis that does not split it.
DTensor TakeGrad(Member& member) {
  const Spec& spec = member.parameter.spec();
  DTensor grad = std::exchange(member.leaf->grad, {});
  member.used = grad.defined();
  if (!member.used) grad = Context::Of(member.parameter).Constant(spec, 0);
  Placements placements = grad.placements();
  for (const int axis : member.batch_axes) {
    if (placements[axis].is_replicate()) placements[axis] = Partial();
  }
  if (placements == grad.placements()) return grad;
  return internal::Reshard(grad, spec.With(std::move(placements)));
}

std::vector<int> AxesToReduce(const Spec& spec) {
  std::vector<int> axes;
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    if (spec.placement(axis).is_partial() && spec.mesh().size(axis) > 1) axes.push_back(axis);
  }
  return axes;
}

// Moves the gradients into one buffer, and returns it. One on its own is reduced where it is.
Tensor Pack(std::vector<std::pair<const Member*, Tensor>>& parts) {
  Tensor& first = parts.front().second;
  Device& device = first.device();
  const DType dtype = Widened(first.dtype());
  if (parts.size() == 1 && first.dtype() == dtype && first.contiguous() && !first.shared() &&
      !first.wrapped()) {
    return first;
  }
  int64_t elements = 0;
  for (const auto& [member, grad] : parts) elements += grad.elements();
  Tensor buffer = Tensor::Empty(device, {elements}, dtype);
  std::vector<kernels::CopyPair> copies;
  int64_t offset = 0;
  for (auto& [member, grad] : parts) {
    Tensor place = buffer.Narrow(0, offset, grad.elements()).Reshape(grad.shape());
    offset += grad.elements();
    if (grad.dtype() == dtype) {
      copies.push_back({grad, place});
    } else {
      device.Run(kernels::Copy{grad, place});
    }
    grad = std::move(place);
  }
  if (!copies.empty()) device.Run(kernels::CopyAll{copies});
  return buffer;
}

Work StartAllReduce(const DTensor& like, const std::vector<int>& axes, const Tensor& buffer) {
  World& world = like.world();
  std::string names;
  for (const int axis : axes) names += (names.empty() ? "" : ",") + like.mesh().axes()[axis].name;
  return world.group(like.mesh().RanksAlong(axes, world.rank()), like.spec().device())
      .Start({.kind = CollectiveKind::kAllReduce,
              .sends = {&buffer, 1},
              .receives = {&buffer, 1},
              .axes = names});
}

// Those of the largest shard, so that all ranks cut their buckets alike.
int64_t BucketBytes(const Spec& spec) {
  return spec.BoxAt(Dims::Filled(spec.mesh().ndim(), 0)).elements() * SizeOf(Widened(spec.dtype()));
}

bool ShareABuffer(const Spec& a, const Spec& b) {
  return a.mesh() == b.mesh() && a.device() == b.device() &&
         Widened(a.dtype()) == Widened(b.dtype());
}

// Tells each member whether any rank along its batch axes used it. They share a mesh. The marks go
// up a binary tree of hosts and down again, so no device has to be waited for.
void ShareUse(const std::vector<Member*>& members) {
  constexpr std::string_view kTag = "weft.used parameters";
  const Member& first = *members.front();
  if (first.batch_axes.empty() || Context::Of(first.parameter).is_dry_run()) return;
  World& world = first.parameter.world();
  const std::vector<int> ranks = first.parameter.mesh().RanksAlong(first.batch_axes, world.rank());
  const size_t place = std::ranges::find(ranks, world.rank()) - ranks.begin();
  const size_t first_child = 2 * place + 1, end_child = std::min(first_child + 2, ranks.size());
  std::string marks;
  for (const Member* member : members) marks += member->used ? '1' : '0';
  const auto hear = [&](int peer) {
    const std::string heard = world.host().Receive(peer, kTag);
    if (heard.size() != marks.size()) {
      FailRun("DataParallel: rank {} trains {} parameters, but rank {} trains {}", world.rank(),
              marks.size(), peer, heard.size());
    }
    for (size_t i = 0; i < marks.size(); ++i) marks[i] = std::max(marks[i], heard[i]);
  };
  for (size_t child = first_child; child < end_child; ++child) hear(ranks[child]);
  if (place > 0) {
    world.host().Send(ranks[(place - 1) / 2], kTag, marks);
    hear(ranks[(place - 1) / 2]);
  }
  for (size_t child = first_child; child < end_child; ++child) {
    world.host().Send(ranks[child], kTag, marks);
  }
  for (size_t i = 0; i < marks.size(); ++i) members[i]->used = marks[i] == '1';
}

}  // namespace

class DataParallel::State {
 public:
  State(const NamedTensors& parameters, std::vector<std::string> axes, int64_t bucket_bytes)
      : parameters_(internal::HeldParameters(parameters)),
        axes_(std::move(axes)),
        bucket_bytes_(bucket_bytes) {
    if (bucket_bytes < 1) Fail("a bucket must hold at least 1 byte, not {}", bucket_bytes);
    FillBuckets();
  }

  ~State() { EmptyBuckets(); }

  void Arm() {
    if (!std::exchange(armed_, true)) FillBuckets();
  }

  void Finish() {
    Arm();
    while (started_ < buckets_.size()) StartNext();
    // This comes after the last start, which may have to wait for the other ranks.
    std::vector<Member*> on_one_mesh;
    for (std::vector<Member>& bucket : buckets_) {
      if (!on_one_mesh.empty() && on_one_mesh[0]->parameter.mesh() != bucket[0].parameter.mesh()) {
        ShareUse(std::exchange(on_one_mesh, {}));
      }
      for (Member& member : bucket) on_one_mesh.push_back(&member);
    }
    if (!on_one_mesh.empty()) ShareUse(on_one_mesh);
    for (Reduction& reduction : reductions_) {
      reduction.work.Wait();
      for (auto& [member, sum] : reduction.parts) {
        if (!member->used) continue;
        const Spec& spec = member->parameter.spec();
        member->leaf->grad =
            Context::Of(member->parameter).Make(spec, std::exchange(sum, {}).Cast(spec.dtype()));
      }
    }
    reductions_.clear();
    EmptyBuckets();
    started_ = 0;
    armed_ = false;
  }

 private:
  struct Arrival {
    State* state;
    Member* member;
    void operator()() const { state->Arrive(*member); }
  };

  // With the parameters that are trained now. A frozen one may still have an earlier gradient.
  void FillBuckets() {
    EmptyBuckets();
    int64_t room = 0;
    for (auto at = parameters_.rbegin(); at != parameters_.rend(); ++at) {
      const auto& [name, parameter] = *at;
      if (!parameter.requires_grad() && !parameter.grad().defined()) continue;
      const Spec& spec = parameter.spec();
      if (buckets_.empty() || BucketBytes(spec) > room ||
          !ShareABuffer(spec, buckets_.back().back().parameter.spec())) {
        buckets_.emplace_back();
        room = bucket_bytes_;
      }
      room -= BucketBytes(spec);
      Member member{name, parameter, internal::FindLeaf(parameter), {}};
      for (const std::string& axis : axes_) {
        const int index = spec.mesh().Axis(axis);
        if (spec.mesh().size(index) > 1) member.batch_axes.push_back(index);
      }
      buckets_.back().push_back(std::move(member));
    }
    for (std::vector<Member>& bucket : buckets_) {
      for (Member& member : bucket) member.leaf->on_accumulated.push_back(Arrival{this, &member});
    }
  }

  void EmptyBuckets() {
    for (const std::vector<Member>& bucket : std::exchange(buckets_, {})) {
      for (const Member& member : bucket) {
        std::erase_if(member.leaf->on_accumulated, [this](const std::function<void()>& callback) {
          const Arrival* arrival = callback.target<Arrival>();
          return arrival != nullptr && arrival->state == this;
        });
      }
    }
  }

  void Arrive(Member& member) {
    if (!armed_) return;
    if (std::exchange(member.arrived, true)) {
      Fail("{} got a second gradient after BeforeLastBackward: call Finish first", member.name);
    }
    while (started_ < buckets_.size() &&
           std::ranges::all_of(buckets_[started_], &Member::arrived)) {
      StartNext();
    }
  }

  // One all-reduce for each set of axes in the bucket.
  void StartNext() {
    std::vector<Member>& bucket = buckets_[started_++];
    std::map<std::vector<int>, Reduction> by_axes;
    for (Member& member : bucket) {
      const DTensor grad = TakeGrad(member);
      by_axes[AxesToReduce(grad.spec())].parts.emplace_back(&member, grad.local());
    }
    for (auto& [axes, reduction] : by_axes) {
      if (!axes.empty()) {
        reduction.work = StartAllReduce(bucket.front().parameter, axes, Pack(reduction.parts));
      }
      reductions_.push_back(std::move(reduction));
    }
  }

  NamedTensors parameters_;
  std::vector<std::string> axes_;
  int64_t bucket_bytes_;
  std::vector<std::vector<Member>> buckets_;
  std::vector<Reduction> reductions_;
  size_t started_ = 0;  // Buckets.
  bool armed_ = false;
};

DataParallel::DataParallel(const NamedTensors& parameters, const std::vector<std::string>& axes,
                           int64_t bucket_bytes)
    : state_(std::make_unique<State>(parameters, axes, bucket_bytes)) {}
DataParallel::DataParallel(DataParallel&&) noexcept = default;
DataParallel& DataParallel::operator=(DataParallel&&) noexcept = default;
DataParallel::~DataParallel() = default;

void DataParallel::BeforeLastBackward() { state_->Arm(); }
void DataParallel::Finish() { state_->Finish(); }

}  // namespace weft
