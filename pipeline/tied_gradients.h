#pragma once

#include <map>
#include <string>
#include <vector>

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

 private:
  void ListOwnParameters();
  // Lists the layouts of a stage's tied gradients. `requires_grad` marks those that exist.
  Signature GradientsOf(int stage) const;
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
