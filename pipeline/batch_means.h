#pragma once

#include <span>
#include <string>
#include <vector>

#include "weft/dtensor/ops/mean_divisors.h"
#include "weft/pipeline/microbatch.h"

namespace weft::internal {

// Makes the microbatches' means over labels add up to the mean over the batch's labels, however
// many of them each microbatch ignores. A microbatch's loss is weighed by its share of the rows, so
// its sum is divided by that share of the whole batch's count.
//
// The count is needed before the later microbatches have run, so it is taken from their targets.
class BatchMeans final : public MeanDivisors {
 public:
  BatchMeans(std::span<const Microbatch> microbatches, std::span<const double> shares)
      : microbatches_(microbatches), shares_(shares) {}

  // Says whose means come next.
  void Begin(int microbatch);
  DTensor Divisor(const DTensor& labels, const LabelCount& count) override;
  void OnSlice(const DTensor& whole, const DTensor& part, int dim, int64_t start) override;
  // At the end. Where the labels were not the targets themselves, this reads the counts, and throws
  // if the divisors were wrong. Collective over the last stage's mesh.
  void Check() const;

 private:
  // Leaves out some positions at each end of a dim. The default leaves out none.
  struct Cut {
    int dim = 0;
    int64_t front = 0, back = 0;

    DTensor Of(const DTensor& target) const;
  };
  // One of the means that every microbatch takes.
  struct Mean {
    struct Part {
      int microbatch;
      DTensor labels, divisor;
    };
    LabelCount count;
    std::string target;  // The name of the targets that the labels seem to come from,
    DTensor total;       // and their count over the batch. Undefined if none fit.
    std::vector<Part> parts;
  };

  Mean FindLabels(const DTensor& labels, const LabelCount& count) const;
  bool IsTarget(int microbatch, const std::string& name, const DTensor& labels) const;

  std::span<const Microbatch> microbatches_;
  std::span<const double> shares_;
  std::vector<Mean> means_;
  int microbatch_ = 0;
  size_t next_ = 0;

  // What this microbatch's loss has done so far.
  std::vector<Cut> cuts_;         // To tensors that are shaped like a target.
  std::vector<DTensor> sources_;  // The targets, and their parts that have all the rows.
  int rows_picked_ = 0;           // From those, and not yet used for a mean.
};

}  // namespace weft::internal
