#pragma once

#include <functional>
#include <string>
#include <vector>

#include "weft/dtensor/ops/mean_divisors.h"
#include "weft/pipeline/values.h"

namespace weft::internal {

// Makes the microbatches' means over labels add up to the mean over the batch's labels, however
// many of them each microbatch ignores. A microbatch's loss is weighed by its share of the rows, so
// its sum is divided by that share of the whole batch's count.
//
// The count is needed before the later microbatches have run, so it is taken from their targets.
class BatchMeans final : public MeanDivisors {
 public:
  // `targets` holds each microbatch's tensors that its labels may come from.
  BatchMeans(std::vector<Values> targets, std::vector<double> shares)
      : targets_(std::move(targets)), shares_(std::move(shares)) {}

  // Says whose means come next.
  void Begin(int microbatch);
  DTensor Divisor(const DTensor& labels, const LabelCount& count) override;
  void OnSlice(const DTensor& whole, const DTensor& part, int dim, int64_t start,
               int64_t step) override;
  // At the end. Where the labels were not the targets themselves, this reads the counts, and throws
  // if the divisors were wrong. Collective over the stage's mesh.
  void Check() const;

 private:
  // Takes from any microbatch's target the positions that the loss took from this one's.
  using Cut = std::function<DTensor(const DTensor& target)>;
  // A target, or a part of one that has all the rows.
  struct Source {
    DTensor tensor;
    Cut cut;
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

  const Source* FindSource(const DTensor& tensor) const;
  Mean FindLabels(const DTensor& labels, const LabelCount& count) const;
  bool IsTarget(int microbatch, const std::string& name, const DTensor& labels) const;

  std::vector<Values> targets_;
  std::vector<double> shares_;
  std::vector<Mean> means_;
  int microbatch_ = 0;
  size_t next_ = 0;

  // What this microbatch's loss has done so far.
  std::vector<Source> sources_;
  std::vector<Cut> cuts_;             // To sources, and to tensors that are shaped like one.
  std::vector<int64_t> picked_rows_;  // The elements of each, until a mean has used it.
};

}  // namespace weft::internal
