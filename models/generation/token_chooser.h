#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <vector>

#include "weft/models/generate.h"
#include "weft/models/generation/row_scheduler.h"

namespace weft::internal {

// Turns the logits of a pass into its rows' next tokens.
class TokenChooser {
 public:
  // `head` makes the logits, and all ranks of `mesh` get the tokens.
  TokenChooser(nn::Module& head, DeviceMesh mesh, bool split_rows, const GenerateOptions& options);

  // This is the part that stays on the device. It is collective over the head's mesh. A plain
  // greedy choice ends here, and any other gathers each row's logits.
  DTensor Prepare(const DTensor& logits) const;
  // This takes what Prepare gave, which is undefined outside the head's mesh. It returns an id for
  // each row of the pass, or -1 if its logits are not finite. It is collective over the whole mesh.
  std::vector<int64_t> Choose(const ModelPass& pass, const DTensor& prepared,
                              const Prompts& prompts, const std::vector<Completion>& completions);
  void Forget(int64_t prompt) { generators_.erase(prompt); }

 private:
  bool on_device() const { return sampling_.greedy() && sampling_.repetition_penalty == 1; }
  Spec IdsSpec(int64_t rows) const;
  double Draw(int64_t prompt);

  nn::Module& head_;
  DeviceMesh mesh_;
  bool split_rows_;
  Sampling sampling_;
  uint64_t seed_;
  std::map<int64_t, std::mt19937_64> generators_;  // Of the prompts in this rank's rows.
};

}  // namespace weft::internal
