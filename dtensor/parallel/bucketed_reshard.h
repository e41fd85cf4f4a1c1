#pragma once

#include <memory>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

class RoutedStep;

// Returns the dtype in which the parts of a gradient of `dtype` are summed over ranks.
DType GradientSumDType(const Context& context, DType dtype);

// Changes the layouts and dtypes of several tensors, with the traffic in the background. Every move
// of a parameter or a gradient between its layouts goes through this class.
//
// Tensors that need the same all-gather, reduce-scatter or all-reduce are packed into one buffer
// and share one collective. Nothing is recorded for backward.
class BucketedReshard {
 public:
  // A tensor with a larger shard is all-gathered or reduce-scattered alone. It then needs no
  // packing, which would cost more time than the collective that it saves.
  static constexpr int64_t kMaxPackedShardBytes = 512 << 10;

  // The tensor travels in the dtype of `to`, whose mesh and device kind must be its own. If nobody
  // else holds its memory, an all-reduce may work in place. An undefined tensor stays undefined.
  struct Move {
    DTensor tensor;
    Spec to;
  };

  // Collective. If a move takes several collectives, this waits for all of them but the last.
  explicit BucketedReshard(std::vector<Move> moves);

  // Returns the results in the order of the moves. It starts no collective. Call it once.
  std::vector<DTensor> Wait();

 private:
  // One tensor on its way.
  struct Item {
    Spec to;
    Context* context = nullptr;
    std::shared_ptr<const std::vector<RoutedStep>> plan;
    std::span<const RoutedStep> steps;  // Those that are not finished.
    Tensor local;                       // It keeps the source's dtype until it is first copied.
    int64_t offset = 0;                 // Where it starts in each row of its bucket's buffer.
  };
  // The items of one collective. If there are several, `received` has a row for each piece that the
  // collective delivers.
  struct Bucket {
    std::vector<Item*> items;
    Tensor received;
    Work work;
  };

  void StartCollectives();
  void FinishCollectives();
  static void RunLocalSteps(Item& item);
  static void StartAlone(Bucket& bucket);
  static void PackAndStart(Bucket& bucket);
  static void Unpack(const Bucket& bucket);

  std::vector<Item> items_;
  std::vector<Bucket> buckets_;
};

}  // namespace weft::internal
