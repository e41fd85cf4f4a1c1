#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"

// The files that tools/peers/record_tokenizers.py and record_chats.py write.
namespace weft::testing {

std::string AnswerFile(std::string_view name);

// The lines of a .jsonl file among them.
std::vector<internal::Json> ReadAnswers(std::string_view name);

}  // namespace weft::testing
