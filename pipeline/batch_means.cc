#include "weft/pipeline/batch_means.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/binned_sum.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/dtensor/scopes.h"

namespace weft::internal {
namespace {

// Uneven microbatches may leave their counts Partial in different ways.
DTensor AddCounts(const std::vector<DTensor>& labels, const LabelCount& count) {
  const StrictScope lenient(labels[0].world(), false);
  DTensor total = count(labels[0]);
  if (total.world().exact()) {
    exact::BinnedSum sum(Context::Of(total), total.spec().Replicated());
    sum.Add(total);
    for (const DTensor& more : std::span(labels).subspan(1)) sum.Add(count(more));
    sum.Finish(total.spec().Replicated().placements());
    return sum.Value();
  }
  for (const DTensor& more : std::span(labels).subspan(1)) total = total + count(more);
  return Settled(total);
}

// The same for any order of the labels.
double Fingerprint(const DTensor& labels) {
  const DTensor wide = Cast(labels, DType::kI64);
  return Sum(wide * (wide + 3)).ItemOr(0.0);
}

}  // namespace

void BatchMeans::Begin(int microbatch) {
  microbatch_ = microbatch;
  next_ = 0;
  cuts_ = {std::identity()};
  sources_.clear();
  for (const auto& [name, target] : targets_[microbatch].entries()) {
    sources_.push_back({target, std::identity()});
  }
  picked_rows_.clear();
}

const BatchMeans::Source* BatchMeans::FindSource(const DTensor& tensor) const {
  for (const Source& source : sources_) {
    if (&StateOf(source.tensor) == &StateOf(tensor)) return &source;
  }
  return nullptr;
}

void BatchMeans::OnSlice(const DTensor& whole, const DTensor& part, int dim, int64_t start,
                         int64_t step) {
  const Source* source = FindSource(whole);
  if (dim == 0) {
    if (source != nullptr) picked_rows_.push_back(part.shape().product());
    return;
  }
  const auto is_alike = [&](const Source& other) { return other.tensor.shape() == whole.shape(); };
  if (std::ranges::none_of(sources_, is_alike)) return;
  const int64_t whole_size = whole.size(dim), length = part.size(dim);
  const int64_t after = whole_size - start - length * step;
  // Other microbatches may be longer. One position stays one, and a range keeps its two margins.
  cuts_.emplace_back(
      [=, before = source != nullptr ? source->cut : cuts_[0]](const DTensor& target) {
        DTensor all = before(target);
        if (dim >= all.ndim()) return all;
        if (length == 1 && whole_size > 2)
          return after == 0 ? Slice(all, dim, -1) : Slice(all, dim, start, start + 1);
        return Slice(all, dim, start, std::max<int64_t>(all.size(dim) - after, 0), step);
      });
  if (source != nullptr) sources_.push_back({part, cuts_.back()});
}

DTensor BatchMeans::Divisor(const DTensor& labels, const LabelCount& count) {
  // A loss that takes a mean for each row is a mean over rows, and the shares are right for it.
  if (!picked_rows_.empty() && labels.shape().product() <= picked_rows_.back() &&
      FindSource(labels) == nullptr) {
    picked_rows_.pop_back();
    return AddCounts({labels}, count);
  }
  if (next_ == means_.size()) means_.push_back(FindLabels(labels, count));
  Mean& mean = means_[next_++];
  DTensor divisor =
      mean.total.defined() ? mean.total * shares_[microbatch_] : AddCounts({labels}, count);
  mean.parts.push_back({microbatch_, labels, divisor});
  return divisor;
}

bool BatchMeans::IsTarget(int microbatch, const std::string& name, const DTensor& labels) const {
  const DTensor* target = targets_[microbatch].Find(name);
  return target != nullptr && &StateOf(*target) == &StateOf(labels);
}

// The labels are a target or a slice of one, in any shape.
BatchMeans::Mean BatchMeans::FindLabels(const DTensor& labels, const LabelCount& count) const {
  const StrictScope lenient(labels.world(), false);
  const ScopedValue<MeanDivisors*> unseen(Context::Of(labels).mean_divisors, nullptr);
  const Values& targets = targets_[microbatch_];
  std::vector<std::pair<std::string, Cut>> candidates;
  for (const auto& [name, target] : targets.entries()) {
    if (IsTarget(microbatch_, name, labels)) {
      candidates = {{name, cuts_[0]}};
      break;
    }
    if (!IsInteger(target.dtype()) || target.mesh() != labels.mesh() ||
        target.spec().device() != labels.spec().device()) {
      continue;
    }
    for (const Cut& cut : cuts_) {
      if (cut(target).shape().product() == labels.shape().product()) {
        candidates.emplace_back(name, cut);
      }
    }
  }
  if (candidates.empty()) return {count};
  // Reading values waits for the device, so it is done only where the sizes leave a choice.
  auto chosen = candidates.begin();
  if (candidates.size() > 1) {
    const double wanted = Fingerprint(labels);
    chosen = std::ranges::find_if(candidates, [&](const auto& candidate) {
      return Fingerprint(candidate.second(targets[candidate.first])) == wanted;
    });
    if (chosen == candidates.end()) return {count};
  }
  std::vector<DTensor> all;
  for (const Values& others : targets_) {
    const DTensor* target = others.Find(chosen->first);
    if (target != nullptr) all.push_back(chosen->second(*target));
  }
  return {count, chosen->first, AddCounts(all, count)};
}

void BatchMeans::Check() const {
  for (const Mean& mean : means_) {
    std::vector<DTensor> labels;
    int64_t elements = 0;
    bool certain = mean.parts.size() == targets_.size();
    for (const Mean::Part& part : mean.parts) {
      labels.push_back(part.labels);
      elements += part.labels.shape().product();
      certain &= IsTarget(part.microbatch, mean.target, part.labels);
    }
    if (certain) continue;
    const double total = AddCounts(labels, mean.count).ItemOr(0.0);
    // With no label ignored and no target to count, each microbatch weighs as much as its rows.
    if (!mean.total.defined() && total == static_cast<double>(elements)) continue;
    for (const Mean::Part& part : mean.parts) {
      const double assumed = part.divisor.ItemOr(0.0) / shares_[part.microbatch];
      if (std::abs(assumed - total) <= 1e-5 * std::abs(total)) continue;
      Fail(
          "pipeline: the loss is a mean over {:g} labels in all, but microbatch {} was weighed as "
          "if there were {:g}; give the labels, with the ignored ones marked, as targets, or set "
          "Microbatch::weight",
          total, part.microbatch, assumed);
    }
  }
}

}  // namespace weft::internal
