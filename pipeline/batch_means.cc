#include "weft/pipeline/batch_means.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/dtensor/scopes.h"

namespace weft::internal {
namespace {

// Uneven microbatches may leave their counts Partial in different ways.
DTensor AddCounts(const std::vector<DTensor>& labels, const LabelCount& count) {
  const StrictScope lenient(labels[0].world(), false);
  DTensor total = count(labels[0]);
  for (const DTensor& more : std::span(labels).subspan(1)) total = total + count(more);
  return Settled(total);
}

}  // namespace

void BatchMeans::Begin(int microbatch) {
  microbatch_ = microbatch;
  next_ = 0;
}

DTensor BatchMeans::Divisor(const DTensor& labels, const LabelCount& count) {
  if (next_ == means_.size()) means_.push_back(FindLabels(labels, count));
  Mean& mean = means_[next_++];
  DTensor divisor =
      mean.total.defined() ? mean.total * shares_[microbatch_] : Settled(count(labels));
  mean.parts.push_back({microbatch_, labels, divisor});
  return divisor;
}

bool BatchMeans::IsTarget(int microbatch, const std::string& name, const DTensor& labels) const {
  const DTensor* target = microbatches_[microbatch].targets.Find(name);
  return target != nullptr && &target->state() == &labels.state();
}

// The labels are a target, a reshape of one, or one shifted by a position as language models do.
BatchMeans::Mean BatchMeans::FindLabels(const DTensor& labels, const LabelCount& count) const {
  const auto entries = microbatches_[microbatch_].targets.entries();
  std::vector<Values::Entry> candidates(entries.begin(), entries.end());
  std::ranges::stable_partition(candidates, [&](const Values::Entry& entry) {
    return IsTarget(microbatch_, entry.name, labels);
  });
  const int64_t elements = labels.shape().product();
  for (const auto& [name, own] : candidates) {
    if (!IsInteger(own.dtype()) || own.mesh() != labels.mesh() ||
        own.spec().device() != labels.spec().device()) {
      continue;
    }
    const int64_t dropped = own.shape().product() - elements;
    const bool shifted = own.ndim() > 1 && dropped == own.shape().Without(own.ndim() - 1).product();
    if (dropped != 0 && !shifted) continue;
    std::vector<DTensor> all;
    for (const Microbatch& microbatch : microbatches_) {
      const DTensor* target = microbatch.targets.Find(name);
      if (target != nullptr) all.push_back(shifted ? Slice(*target, -1, 1) : *target);
    }
    return {count, name, AddCounts(all, count)};
  }
  return {count};
}

void BatchMeans::Check() const {
  for (const Mean& mean : means_) {
    std::vector<DTensor> labels;
    bool certain = mean.parts.size() == microbatches_.size();
    for (const Mean::Part& part : mean.parts) {
      labels.push_back(part.labels);
      certain &= IsTarget(part.microbatch, mean.target, part.labels);
    }
    if (certain) continue;
    const double total = AddCounts(labels, mean.count).ItemOr(0.0);
    for (const Mean::Part& part : mean.parts) {
      const double assumed = part.divisor.ItemOr(0.0) / shares_[part.microbatch];
      if (std::abs(assumed - total) <= 1e-5 * std::abs(total)) continue;
      Fail(
          "pipeline: the loss is a mean over {:g} labels in all, but microbatch {} was weighed as "
          "if "
          "there were {:g}; give the labels, with the ignored ones marked, as targets, or set "
          "Microbatch::weight",
          total, part.microbatch, assumed);
    }
  }
}

}  // namespace weft::internal
