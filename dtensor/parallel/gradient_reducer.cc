#include "weft/dtensor/parallel/gradient_reducer.h"

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/gradient_layout.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/parallel/parameter_list.h"
#include "weft/dtensor/reshard.h"

namespace weft::internal {

GradientReducer::GradientReducer(const NamedTensors& parameters,
                                 std::vector<std::string> batch_axes, int64_t bucket_bytes)
    : parameters_(HeldParameters(parameters)),
      batch_axes_(std::move(batch_axes)),
      bucket_bytes_(bucket_bytes) {
  if (bucket_bytes < 1) Fail("a bucket must hold at least 1 byte, not {}", bucket_bytes);
  TrainedMembers();  // This throws if a mesh lacks one of the axes.
}

// Lists the parameters that are trained now, from last to first. A frozen one is included if it
// still has an earlier gradient.
std::vector<GradientReducer::Member> GradientReducer::TrainedMembers() const {
  std::vector<Member> members;
  for (auto at = parameters_.rbegin(); at != parameters_.rend(); ++at) {
    const auto& [name, parameter] = *at;
    const std::shared_ptr<Node> leaf = FindLeaf(parameter);
    if (leaf == nullptr || (!parameter.requires_grad() && !leaf->grad.defined())) continue;
    // Backward has shared a sparse gradient already, and zeros in its place would fill a table.
    if (leaf->looked_up_sparsely && (!leaf->grad.defined() || !leaf->grad.spec().has_partial())) {
      continue;
    }
    Member& member = members.emplace_back(Member{name, parameter, leaf});
    for (const std::string& axis : batch_axes_) {
      const int index = parameter.mesh().Axis(axis);
      // In exact mode the ops have finished their sums, so all ranks have the same gradients.
      if (parameter.mesh().size(index) > 1 && !parameter.world().exact())
        member.batch_axes.push_back(index);
    }
  }
  return members;
}

void GradientReducer::BeforeLastBackward() {
  if (!members_.empty()) return;
  members_ = TrainedMembers();
  // Each mesh has buckets of its own, so that its ranks cut them alike whatever else they hold.
  for (auto next = members_.begin(); next != members_.end();) {
    const DeviceMesh mesh = next->parameter.mesh();
    const auto end = std::stable_partition(next, members_.end(), [&](const Member& member) {
      return member.parameter.mesh() == mesh;
    });
    meshes_.emplace_back(next, end);
    for (int64_t room = -1; next != end; ++next) {
      // The first rank's shard is the largest, and all ranks go by its size.
      const Spec& layout = next->leaf->outputs[0];
      const int64_t bytes = layout.LargestShardElements() * SizeOf(Widened(layout.dtype()));
      if (bytes > room) {
        buckets_.emplace_back(next, next);
        room = bucket_bytes_;
      }
      room -= bytes;
      buckets_.back() = {buckets_.back().data(), buckets_.back().size() + 1};
      next->leaf->on_accumulated = [this, &member = *next] { Arrive(member); };
    }
  }
}

void GradientReducer::Arrive(Member& member) {
  if (std::exchange(member.arrived, true)) {
    Fail("{} got a second gradient after BeforeLastBackward: call Finish first", member.name);
  }
  while (started_ < buckets_.size() && std::ranges::all_of(buckets_[started_], &Member::arrived)) {
    StartNext();
  }
}

void GradientReducer::Finish() {
  BeforeLastBackward();
  while (started_ < buckets_.size()) {
    StartNext();
    // Two buckets keep the link busy, and more would only hold memory.
    while (in_flight_.size() > 2) WaitForOldest();
  }
  // This comes after the last start, because it has to wait for the other ranks.
  for (const std::span<Member> members : meshes_) AgreeOnUse(members);
  while (!in_flight_.empty()) WaitForOldest();
  for (Member& member : members_) {
    if (member.used && member.sum.defined()) AccumulateGrad(member.leaf->grad, member.sum);
  }
  Reset();
}

void GradientReducer::StartNext() {
  std::vector<BucketedReshard::Move> moves;
  for (Member& member : buckets_[started_]) moves.push_back(TakeGradient(member));
  in_flight_.emplace_back(std::move(moves));
  ++started_;
}

void GradientReducer::WaitForOldest() {
  const std::span<Member> bucket = buckets_[started_ - in_flight_.size()];
  const std::vector<DTensor> sums = in_flight_.front().Wait();
  in_flight_.pop_front();
  for (size_t i = 0; i < sums.size(); ++i) {
    if (sums[i].defined()) bucket[i].sum = CastShard(sums[i], bucket[i].parameter.dtype());
  }
}

void GradientReducer::Reset() {
  for (const Member& member : std::exchange(members_, {})) member.leaf->on_accumulated = nullptr;
  meshes_.clear();
  buckets_.clear();
  started_ = 0;
}

// Takes the gradient off its leaf, unless it needs no move. It is made Partial along every batch
// axis that does not split it, so that all ranks reduce it alike, whether they used it or not.
BucketedReshard::Move GradientReducer::TakeGradient(Member& member) {
  const Spec stored = GradSpec(member.parameter.spec());
  DTensor& grad = member.leaf->grad;
  member.used = grad.defined();
  if (member.batch_axes.empty() && (!member.used || grad.spec() == stored)) return {{}, stored};
  DTensor taken = member.used ? std::exchange(grad, {})
                              : Context::Of(member.parameter).Constant(member.leaf->outputs[0], 0);
  Placements placements = taken.placements();
  for (const int axis : member.batch_axes) {
    if (placements[axis].is_replicate()) placements[axis] = Partial();
  }
  if (placements != taken.placements()) taken = Reshard(taken, taken.spec().With(placements));
  if (!taken.spec().has_partial()) return {taken, stored};
  return {taken, stored.With(GradientSumDType(Context::Of(taken), stored.dtype()))};
}

// Marks each of these members, which share a mesh, as used if any rank along the batch axes used
// it. The marks go up a binary tree of hosts and down again, so no device has to be waited for.
void GradientReducer::AgreeOnUse(std::span<Member> members) {
  constexpr std::string_view kTag = "weft.used parameters";
  const Member& first = members.front();
  if (first.batch_axes.empty() || Context::Of(first.parameter).is_dry_run()) return;
  World& world = first.parameter.world();
  const std::vector<int> ranks = first.parameter.mesh().RanksAlong(first.batch_axes, world.rank());
  const size_t place = std::ranges::find(ranks, world.rank()) - ranks.begin();
  const size_t first_child = 2 * place + 1, end_child = std::min(first_child + 2, ranks.size());
  std::string marks;
  for (const Member& member : members) marks += member.used ? '1' : '0';
  const auto merge_from = [&](int peer) {
    const std::string theirs = world.host().Receive(peer, kTag);
    if (theirs.size() != marks.size()) {
      FailRun("DataParallel: rank {} trains {} parameters, but rank {} trains {}", world.rank(),
              marks.size(), peer, theirs.size());
    }
    for (size_t i = 0; i < marks.size(); ++i) marks[i] = std::max(marks[i], theirs[i]);
  };
  for (size_t child = first_child; child < end_child; ++child) merge_from(ranks[child]);
  if (place > 0) {
    world.host().Send(ranks[(place - 1) / 2], kTag, marks);
    merge_from(ranks[(place - 1) / 2]);
  }
  for (size_t child = first_child; child < end_child; ++child) {
    world.host().Send(ranks[child], kTag, marks);
  }
  for (size_t i = 0; i < marks.size(); ++i) members[i].used = marks[i] == '1';
}

void ReduceGradients(const NamedTensors& parameters) {
  NamedTensors pending;
  for (const auto& [name, parameter] : parameters) {
    const Node* leaf = FindLeaf(parameter).get();
    if (leaf == nullptr || !leaf->grad.defined()) continue;
    // The usual case is found without making a spec.
    if (leaf->grad.spec() == parameter.spec() && !parameter.spec().has_partial()) continue;
    if (leaf->grad.spec() != GradSpec(parameter.spec())) pending.emplace_back(name, parameter);
  }
  GradientReducer(pending).Finish();
}

}  // namespace weft::internal
