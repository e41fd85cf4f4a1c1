#include "weft/models/tokenizer/decoder.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <utility>

#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/vocabulary.h"

namespace weft::internal {

Decoder::Decoder(const Json& file, bool byte_level) {
  const std::vector<Json> steps = StepsOf(file, "decoder", "decoders");
  if (byte_level && steps.empty()) steps_.emplace_back(ByteLevel());
  if (!byte_level && !file.Has("decoder")) steps_.emplace_back(JoinWithSpaces());
  bool joined = false;
  size_t growth = 1;
  for (const Json& step : steps) {
    const std::string& type = step["type"].AsString();
    if (type == "Fuse") {
      joined = true;
    } else if (type == "Strip") {
      steps_.emplace_back(Strip{OneCharacter(step["content"]), step["start"].AsInt(0),
                                step["stop"].AsInt(0, kMaxAddedTokenBytes), joined});
    } else if (joined) {
      step["type"].Refuse(fmt::format("is {}, but only Strip may follow Fuse or ByteLevel",
                                      step["type"].Describe()));
    } else if (type == "ByteLevel") {
      steps_.emplace_back(ByteLevel());
      joined = true;
    } else if (type == "ByteFallback") {
      steps_.emplace_back(ByteFallback());
    } else if (type == "Replace") {
      steps_.emplace_back(Replacement(step, growth));
    } else if (type == "Metaspace") {
      steps_.emplace_back(Metaspace(step));
    } else {
      Unsupported(step["type"]);
    }
  }
}

void Decoder::Stream::Pass(size_t step, std::string_view token, std::string& out) {
  if (step == states_.size()) {
    out += token;
    return;
  }
  const auto& options = decoder_->steps_[step];
  if (std::holds_alternative<ByteLevel>(options)) return PassByteLevel(step, token, out);
  if (std::holds_alternative<ByteFallback>(options)) return PassByteFallback(step, token, out);
  if (std::holds_alternative<Strip>(options)) return PassStrip(step, token, out);
  const bool is_first = states_[step].count++ == 0;
  std::string text;
  if (const auto* replacement = std::get_if<Replacement>(&options)) {
    if (!matcher_) matcher_.emplace();
    replacement->Append(token, *matcher_, text);
  } else if (const auto* metaspace = std::get_if<Metaspace>(&options)) {
    // The first token loses all its markers, and not only the one that was put in front.
    const bool drop = is_first && metaspace->prepend != Metaspace::Prepend::kNever;
    text = absl::StrReplaceAll(token, {{metaspace->marker, drop ? "" : " "}});
  } else {
    text.append(is_first ? "" : " ").append(token);
  }
  Pass(step + 1, text, out);
}

void Decoder::Stream::PassByteLevel(size_t step, std::string_view token, std::string& out) {
  std::string& held = states_[step].held;
  held += BytesSpelledBy(token);
  const std::string_view settled = TrimPartialUtf8(held);
  Pass(step + 1, ReplaceInvalidUtf8(settled), out);
  held.erase(0, settled.size());
}

// One bad byte turns every byte of its run into U+FFFD, so a good run waits for its end. `count` is
// the number of held bytes that are known to be whole characters.
void Decoder::Stream::PassByteFallback(size_t step, std::string_view token, std::string& out) {
  const std::optional<char> byte = ByteOfFallbackToken(token);
  if (!byte) {
    EndByteRun(step, out);
    return Pass(step + 1, token, out);
  }
  State& state = states_[step];
  state.held += *byte;
  const std::string_view fresh = TrimPartialUtf8(std::string_view(state.held).substr(state.count));
  if (state.broken || FindInvalidUtf8(fresh) != std::string_view::npos) {
    state.broken = true;
    EndByteRun(step, out);
    state.broken = true;
  } else {
    state.count += std::ssize(fresh);
  }
}

void Decoder::Stream::EndByteRun(size_t step, std::string& out) {
  const State run = std::exchange(states_[step], {});
  if (run.broken || run.count < std::ssize(run.held)) {
    for (size_t i = 0; i < run.held.size(); ++i) Pass(step + 1, "\uFFFD", out);
  } else if (!run.held.empty()) {
    Pass(step + 1, run.held, out);
  }
}

// `count` is how much of the allowance at the start is used up. `held` is what the end of a joined
// token would lose if nothing followed.
void Decoder::Stream::PassStrip(size_t step, std::string_view token, std::string& out) {
  const Strip& strip = std::get<Strip>(decoder_->steps_[step]);
  State& state = states_[step];
  if (!strip.joined) state = {};
  for (; state.count < strip.start && token.starts_with(strip.character); ++state.count) {
    token.remove_prefix(strip.character.size());
  }
  if (!token.empty()) state.count = strip.start;
  std::string_view kept = state.held.append(token);
  for (int64_t i = 0; i < strip.stop && kept.ends_with(strip.character); ++i) {
    kept.remove_suffix(strip.character.size());
  }
  Pass(step + 1, kept, out);
  state.held.erase(0, kept.size());
}

void Decoder::Stream::Settle(std::string& out) {
  for (size_t step = 0; step < states_.size(); ++step) {
    State& state = states_[step];
    const auto& options = decoder_->steps_[step];
    if (std::holds_alternative<ByteFallback>(options)) {
      if (state.count > 0) Pass(step + 1, std::string_view(state.held).substr(0, state.count), out);
      state = {.held = state.held.substr(state.count)};
    } else if (const auto* strip = std::get_if<Strip>(&options);
               strip != nullptr && strip->joined) {
      Pass(step + 1, std::exchange(state.held, ""), out);
    }
  }
}

void Decoder::Stream::Finish(std::string& out) {
  for (size_t step = 0; step < states_.size(); ++step) {
    const auto& options = decoder_->steps_[step];
    if (std::holds_alternative<ByteFallback>(options)) EndByteRun(step, out);
    if (std::holds_alternative<ByteLevel>(options)) {
      Pass(step + 1, ReplaceInvalidUtf8(states_[step].held), out);
    }
    states_[step] = {};
  }
}

}  // namespace weft::internal
