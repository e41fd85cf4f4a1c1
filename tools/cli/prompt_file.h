#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/models/tokenizer/chat_format.h"

namespace weft::cli {

struct Prompt {
  int64_t line;      // In its file, from 1.
  std::string text;  // For messages, it is what the chat format makes of them.
  std::vector<int64_t> ids;
};

// Whether the file's name says that each line is a JSON object.
bool IsJsonLines(const std::string& path);

// Reads the file of --prompts. `chat_format` is called once, if a line has messages. `check` sees
// each prompt's ids and may throw. Every error names the file and the line.
std::vector<Prompt> ReadPrompts(const std::string& path, const Tokenizer& tokenizer,
                                const std::function<ChatFormat()>& chat_format,
                                const std::function<void(const std::vector<int64_t>& ids)>& check);

}  // namespace weft::cli
