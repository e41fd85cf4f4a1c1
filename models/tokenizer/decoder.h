#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/metaspace.h"
#include "weft/models/tokenizer/pattern.h"
#include "weft/models/tokenizer/replacement.h"

namespace weft::internal {

// Turns tokens, as the vocabulary spells them, into text. Each step takes the tokens that the one
// before it gives. Fuse and ByteLevel join them into one, which then arrives in parts.
class Decoder {
 public:
  // Reads the file's "decoder".
  Decoder(const Json& file, bool byte_level);

  // The state of one sequence of tokens. Its calls append the text that can no longer change.
  class Stream {
   public:
    explicit Stream(const Decoder& decoder) : decoder_(&decoder), states_(decoder.steps_.size()) {}

    void Push(std::string_view token, std::string& out) { Pass(0, token, out); }
    // Gives up all that is held back, except the start of a character. The sequence goes on.
    void Settle(std::string& out);
    // Ends the sequence, so that the next token starts another.
    void Finish(std::string& out);

   private:
    struct State {
      std::string held;
      int64_t count = 0;  // What it counts depends on the step.
      bool broken = false;
    };

    void Pass(size_t step, std::string_view token, std::string& out);
    void PassByteLevel(size_t step, std::string_view token, std::string& out);
    void PassByteFallback(size_t step, std::string_view token, std::string& out);
    void PassStrip(size_t step, std::string_view token, std::string& out);
    void EndByteRun(size_t step, std::string& out);

    const Decoder* decoder_;
    std::vector<State> states_;
    std::optional<Pattern::Matcher> matcher_;
  };

 private:
  struct ByteLevel {};
  struct ByteFallback {};
  struct JoinWithSpaces {};
  struct Strip {
    std::string character;
    int64_t start, stop;  // The most that it takes from each end.
    bool joined;          // Whether it gets one token in parts.
  };

  std::vector<std::variant<ByteLevel, ByteFallback, JoinWithSpaces, Strip, Replacement, Metaspace>>
      steps_;
};

}  // namespace weft::internal
