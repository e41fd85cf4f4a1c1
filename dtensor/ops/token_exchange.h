#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/dtensor/context.h"

namespace weft::internal {

// One rank's part in sending rows to the ranks that hold their experts, and back. A row stands for
// one of a token's choices. At the tokens' rank, rows are sorted by expert and then by token. At
// the experts' rank, they are sorted by expert and then by the rank that sent them.
class TokenExchange {
 public:
  // Collective over `axes`, which split both `choices` and dim 0 of `experts`. It waits for the
  // device. `choices` is i64, and whole on its last dim.
  // The senders fall into `blocks` equal runs, and the rows of each run are sorted apart.
  TokenExchange(const DTensor& choices, const Spec& experts, const std::vector<int>& axes,
                int64_t blocks);

  // Each choice's row at the tokens' rank, as [tokens, k].
  const Tensor& places() const { return places_; }
  // How many rows each of this rank's experts gets, one block after another.
  const std::vector<int64_t>& counts() const { return counts_; }

  // These are collective, and take [rows, width]. A row whose expert lies on no rank along the axes
  // is not sent, and comes back as zeros.
  Tensor ToExperts(const Tensor& rows) const;
  Tensor ToTokens(const Tensor& rows) const;

 private:
  void Plan(const std::vector<int64_t>& chosen, const Spec& experts, const std::vector<int>& ranks,
            int rank);
  // Changes rows that are sorted by their sender into rows that are sorted by expert, or back.
  Tensor Reordered(const Tensor& rows, bool by_expert) const;
  void AllToAll(const Tensor& sent, const std::vector<Interval>& sends, const Tensor& received,
                const std::vector<Interval>& receives) const;

  // Neighbouring rows of one sender for one expert, and where they start in both orders.
  struct Run {
    int64_t by_sender, by_expert, rows;
  };

  Communicator* group_ = nullptr;  // Null if there is only this rank.
  std::string axes_;
  int64_t blocks_;
  Tensor places_;
  std::vector<int64_t> counts_;
  std::vector<Interval> at_tokens_,
      at_experts_;  // The rows that go to, and come from, each member.
  std::vector<Run> runs_;
  int64_t sent_rows_ = 0, received_rows_ = 0;
};

}  // namespace weft::internal
