#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/dtensor/named_tensor.h"

namespace weft {

namespace internal {
class GradientReducer;
}  // namespace internal

// Reduces the Partial gradients that a sharded batch leaves, once a step, in buckets, and while
// backward still runs:
//
//   for all microbatches but the last: Loss(microbatch).Backward();
//   reducer.BeforeLastBackward();
//   Loss(last).Backward();
//   reducer.Finish();
//
// Buckets follow the parameters from last to first, whatever order gradients come in. 16-bit
// gradients are added in f32. A Pipeline does all this by itself.
class DataParallel {
 public:
  static constexpr int64_t kDefaultBucketBytes = int64_t{25} << 20;

  // `axes` are those that split the batch. A parameter that some ranks along them did not use
  // counts as zero there, and one that no rank used gets no gradient. A gradient that is Partial on
  // another axis, as sequence parallelism leaves some, is reduced there too. Parameters may be
  // frozen and unfrozen later. Bind them first.
  DataParallel(const NamedTensors& parameters, const std::vector<std::string>& axes,
               int64_t bucket_bytes = kDefaultBucketBytes);
  DataParallel(DataParallel&&) noexcept;
  DataParallel& operator=(DataParallel&&) noexcept;
  ~DataParallel();

  // Lets the next backward pass start each bucket as soon as it has filled it. Gradients must not
  // be read from then until Finish.
  void BeforeLastBackward();
  // Reduces what is left and waits. Every gradient is then placed like its parameter.
  // Collective.
  void Finish();

 private:
  std::unique_ptr<internal::GradientReducer> reducer_;
};

}  // namespace weft
