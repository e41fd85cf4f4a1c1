#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "weft/pipeline/stage_metadata_channel.h"
#include "weft/pipeline/stage_transport.h"

namespace weft::internal {

// The microbatches that Pipeline::Advance has in flight. There is at most one at each stage. Every
// rank knows where they are, so all hops of a step can be one exchange, which cannot deadlock.
class MicrobatchStream {
 public:
  MicrobatchStream(const StageList& stages, StageMetadataChannel& channel,
                   StageTransport& transport)
      : stages_(stages), channel_(channel), transport_(transport), waiting_(stages.size()) {}

  std::optional<Values> Advance(const Microbatch* entering);

 private:
  struct InFlight {
    int64_t number;
    Values values;  // They are empty outside the stage that has them.
    StageInputs stage_inputs;
  };

  void RunOwnStages();
  void HandOn();

  const StageList& stages_;
  StageMetadataChannel& channel_;
  StageTransport& transport_;
  std::deque<std::optional<InFlight>> waiting_;  // By stage.
  int64_t entered_ = 0;
};

}  // namespace weft::internal
