#include "weft/tools/cli/transcript.h"

#include <sys/resource.h>

#include <algorithm>

#include "weft/io/json.h"
#include "weft/tools/cli/standard_streams.h"

namespace weft::cli {
namespace {

int64_t PeakResidentBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} * 1024;
}

}  // namespace

void Transcript::Start(DeviceKind device) {
  device_ = device;
  Begin();
  watch_ = {};
}

void Transcript::Add(const NewToken& token) {
  ++tokens_;
  unprinted_[token.prompt].completion.ids.push_back(token.id);
  CatchUp();
}

void Transcript::Add(int64_t prompt, const Completion& completion) {
  seconds_ = watch_.seconds();
  unprinted_[prompt] = {completion, true};
  while (unprinted_[current_].finished && current_ + 1 < std::ssize(prompts_)) {
    End();
    unprinted_.erase(current_++);
    Begin();
  }
}

void Transcript::Finish() {
  End();
  if (options_.json) return;
  const Completion& last = unprinted_[current_].completion;
  if (options_.from_file) {
    Note(fmt::format("{} tokens for {} prompts in {:.1f} s, which is {:.1f} a second", tokens_,
                     prompts_.size(), seconds_, static_cast<double>(tokens_) / seconds_));
  } else if (tokens_ > 1) {
    Note(fmt::format("{} tokens: the first in {:.1f} ms, then {:.1f} ms each", tokens_,
                     1e3 * last.prompt_seconds, 1e3 * last.step_seconds));
  }
}

void Transcript::Begin() {
  if (!options_.json) Print((current_ > 0 ? "\n" : "") + prompts_[current_].text);
  decoder_.StartAfter(prompts_[current_].ids);
  decoded_ = 0;
  text_.clear();
  CatchUp();
}

void Transcript::CatchUp() {
  const std::vector<int64_t>& ids = unprinted_[current_].completion.ids;
  for (; decoded_ < std::ssize(ids); ++decoded_) {
    if (std::ranges::count(options_.end_tokens, ids[decoded_]) == 0)
      Write(decoder_.Push(ids[decoded_]));
  }
}

void Transcript::End() {
  Write(decoder_.Finish());
  if (!options_.json) return Print("\n");
  const Completion& completion = unprinted_[current_].completion;
  internal::Json line = internal::Json::Object()
                            .Set("prompt_ids", prompts_[current_].ids)
                            .Set("ids", completion.ids)
                            .Set("text", text_)
                            .Set("ended", completion.ended)
                            .Set("device", format_as(device_))
                            .Set("prefill_ms", 1e3 * completion.prompt_seconds)
                            .Set("decode_ms_per_token", 1e3 * completion.step_seconds)
                            .Set("peak_resident_bytes", PeakResidentBytes());
  if (options_.from_file) line.Set("line", prompts_[current_].line);
  if (options_.from_file && current_ + 1 == std::ssize(prompts_)) {
    line.Set("tokens_per_second", static_cast<double>(tokens_) / seconds_);
  }
  Print(fmt::format("{}\n", line));
}

void Transcript::Write(const std::string& text) {
  text_ += text;
  if (!options_.json) Print(text);
}

}  // namespace weft::cli
