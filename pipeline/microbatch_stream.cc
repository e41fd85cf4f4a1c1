#include "weft/pipeline/microbatch_stream.h"

#include <utility>
#include <vector>

#include "weft/dtensor/scopes.h"
#include "weft/pipeline/executor.h"

namespace weft::internal {

std::optional<Values> MicrobatchStream::Advance(const Microbatch* entering) {
  if (entering != nullptr) waiting_[0] = {entered_++, entering->inputs, entering->stage_inputs};
  RunOwnStages();
  HandOn();
  std::optional<InFlight> leaving = std::move(waiting_.back());
  waiting_.pop_back();
  waiting_.emplace_front();
  if (!leaving) return std::nullopt;
  return stages_.Runs(stages_.last()) ? std::move(leaving->values) : Values();
}

void MicrobatchStream::RunOwnStages() {
  const NoGradScope no_grad(stages_.world());
  for (const int stage : stages_.own()) {
    std::optional<InFlight>& held = waiting_[stage];
    if (!held) continue;
    Attributed(stage, held->number, "forward", [&] {
      StageList::Call call = stages_.Run(stage, held->values, held->stage_inputs);
      held->values = std::move(stage == stages_.last() ? call.outputs : call.onward);
    });
    if (stage == stages_.last()) continue;
    channel_.Send(stage, stage + 1, StageMetadataChannel::kUnnumbered, {SignatureOf(held->values)});
  }
}

void MicrobatchStream::HandOn() {
  std::vector<StageTransfer> transfers;
  std::vector<std::pair<Values*, std::string>> targets;  // One for each transfer.
  for (int from = 0; from < stages_.last(); ++from) {
    std::optional<InFlight>& held = waiting_[from];
    if (!held) continue;
    const Values sent = std::exchange(held->values, {});
    const int to = from + 1;
    if (!stages_.Runs(from) && !stages_.Runs(to)) continue;
    const Signature signature =
        stages_.Runs(to) ? channel_.Receive(from, to, StageMetadataChannel::kUnnumbered).values
                         : SignatureOf(sent);
    for (const ValueSpec& value : signature) {
      transfers.push_back({from, to, value.spec, stages_.ArrivalSpec(to, value),
                           stages_.Runs(from) ? sent[value.name].Detach() : DTensor()});
      targets.emplace_back(stages_.Runs(to) ? &held->values : nullptr, value.name);
    }
  }
  const std::vector<DTensor> arrived = transport_.Start(transfers).Wait();
  for (size_t i = 0; i < targets.size(); ++i) {
    if (const auto& [values, name] = targets[i]; values != nullptr) values->Add(name, arrived[i]);
  }
}

}  // namespace weft::internal
