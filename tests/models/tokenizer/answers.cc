#include "weft/tests/models/tokenizer/answers.h"

#include <fmt/format.h>

#include <cstdlib>
#include <sstream>

#include "weft/io/file.h"

namespace weft::testing {

std::string AnswerFile(std::string_view name) {
  const char* folder = std::getenv("WEFT_TOKENIZER_ANSWERS");
  return fmt::format("{}/{}", folder != nullptr ? folder : "tests/models/tokenizer/answers", name);
}

std::vector<internal::Json> ReadAnswers(std::string_view name) {
  std::istringstream lines(internal::ReadText(AnswerFile(name), 1 << 30));
  std::vector<internal::Json> answers;
  for (std::string line; std::getline(lines, line);) {
    answers.push_back(internal::Json::Parse(line, name));
  }
  return answers;
}

}  // namespace weft::testing
