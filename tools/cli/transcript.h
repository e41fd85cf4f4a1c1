#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "weft/comm/stopwatch.h"
#include "weft/models/generate.h"
#include "weft/tools/cli/prompt_file.h"

namespace weft::cli {

// Prints what `weft generate` makes, in the prompts' order. The text of the first prompt that is
// not finished is printed as it comes.
class Transcript {
 public:
  struct Options {
    bool json, from_file;
    std::span<const int64_t> end_tokens;
  };

  Transcript(const Tokenizer& tokenizer, std::span<const Prompt> prompts, const Options& options)
      : prompts_(prompts), options_(options), decoder_(tokenizer) {}

  // Starts the clock.
  void Start(DeviceKind device);
  void Add(const NewToken& token);
  void Add(int64_t prompt, const Completion& completion);
  // Ends the last prompt's answer, once the run is known to have succeeded.
  void Finish();

 private:
  struct Unprinted {
    Completion completion;
    bool finished = false;
  };

  void Begin();
  void CatchUp();
  void End();
  void Write(const std::string& text);

  std::span<const Prompt> prompts_;
  Options options_;
  StreamingDecoder decoder_;
  DeviceKind device_ = DeviceKind::kCpu;
  internal::Stopwatch watch_;
  double seconds_ = 0;
  int64_t tokens_ = 0;
  std::map<int64_t, Unprinted> unprinted_;
  // The prompt that is being printed, how many of its new ids are decoded, and their text.
  int64_t current_ = 0, decoded_ = 0;
  std::string text_;
};

}  // namespace weft::cli
