#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/dtensor/exact/gradients.h"
#include "weft/pipeline/stage_metadata_channel.h"
#include "weft/pipeline/stage_transport.h"

namespace weft::internal {

// Adds up the gradients of a weight of which several stages hold a copy, once a step.
class TiedGradients {
 public:
  // Collective. Throws, on all ranks, if two tensors have a name that is not in `tied`.
  TiedGradients(const StageList& stages, StageMetadataChannel& channel, StageTransport& transport,
                const std::vector<std::string>& tied);

  // Call this before more is added to the gradients. After Sum, every copy holds the total. The
  // next Sum must count that total once, so all copies but the first give it up.
  void Reopen();

  // Collective. Gives all copies the same sum. Each stage must have reduced its own gradients
  // first.
  void Sum();
  // Collective. In exact mode this takes the place of Sum, before the finished sums are rounded.
  void Merge(exact::GradientBins& bins);

 private:
  void ListOwnParameters();
  // Returns what a copy has to give, in its gradient's layout, or an undefined tensor.
  using PartOf = std::function<DTensor(const DTensor& copy)>;
  struct Part {
    DTensor recipient, tensor;
  };
  // Gives each copy the parts of all copies, in the stages' order. They have `dtype`, if it is set.
  std::vector<Part> Exchange(const PartOf& part_of, std::optional<DType> dtype = std::nullopt);
  // Lists the layouts of a stage's parts. `requires_grad` marks those that exist.
  Signature PartsOf(int stage, const PartOf& part_of, std::optional<DType> dtype) const;
  const DTensor& CopyOf(int stage, const std::string& name) const;

  const StageList& stages_;
  StageMetadataChannel& channel_;
  StageTransport& transport_;
  // The parameters of each stage that this rank runs. A shared tensor is listed by the first only.
  std::vector<std::vector<Values::Entry>> own_;
  std::map<std::string, std::vector<int>> holders_;  // The stages of each tie with several copies.
  bool totals_shared_ = false;
};

}  // namespace weft::internal
