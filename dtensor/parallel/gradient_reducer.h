#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/dtensor/named_tensor.h"
#include "weft/dtensor/parallel/bucketed_reshard.h"

namespace weft::internal {

// Ends a step's accumulation: it moves each gradient from the layout that it accumulated in to that
// of its stored parameter, in buckets. DataParallel, pipelines, optimizers and clipping all use it.
//
// Buckets follow the parameters from last to first and start in that order, whatever order the
// gradients come in. GradientSumDType says what they are added in.
class GradientReducer {
 public:
  static constexpr int64_t kDefaultBucketBytes = int64_t{25} << 20;

  // Along `batch_axes`, ranks may have used different parameters, and a missing gradient counts as
  // zero. Along every other axis, all ranks must have gradients for the same parameters.
  explicit GradientReducer(const NamedTensors& parameters, std::vector<std::string> batch_axes = {},
                           int64_t bucket_bytes = kDefaultBucketBytes);
  GradientReducer(const GradientReducer&) = delete;
  ~GradientReducer() { Reset(); }

  // Lets the next backward pass start each bucket as soon as all of its gradients are complete.
  void BeforeLastBackward();
  // Collective. Starts the remaining buckets and waits for all.
  void Finish();

 private:
  struct Member {
    std::string_view name;
    DTensor parameter;
    std::shared_ptr<Node> leaf;
    std::vector<int> batch_axes;  // Only those with more than one rank.
    bool arrived = false;         // Whether the last backward pass has added to its gradient.
    bool used = false;            // Whether it had a gradient when its bucket started.
    DTensor sum;
  };

  std::vector<Member> TrainedMembers() const;
  void Arrive(Member& member);
  void StartNext();
  void WaitForOldest();
  void Reset();
  static BucketedReshard::Move TakeGradient(Member& member);
  static void AgreeOnUse(std::span<Member> members);

  NamedTensors parameters_;
  std::vector<std::string> batch_axes_;
  int64_t bucket_bytes_;

  // These last from BeforeLastBackward until Finish.
  std::vector<Member> members_;
  std::vector<std::span<Member>> meshes_, buckets_;  // Each has members of one mesh only.
  size_t started_ = 0;                               // How many buckets have started.
  std::deque<BucketedReshard> in_flight_;  // The last of those, until they are waited for.
};

// Collective. Gives every gradient the layout of its parameter, with no backward pass to overlap.
void ReduceGradients(const NamedTensors& parameters);

}  // namespace weft::internal
