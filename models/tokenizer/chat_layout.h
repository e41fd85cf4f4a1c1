#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/chat_format.h"

namespace weft::internal {

// The data of a chat format. Each field is the key of that name in docs/files.md.
struct ChatLayout {
  struct Turn {
    std::string before, after;
    bool trim = false;
  };
  enum class SystemPlace : uint8_t { kOwnTurn, kFirstUserTurn, kLastUserTurn };
  struct Rendered {
    std::string text;
    std::vector<size_t> assistant_bounds;  // Where each of the assistant's parts begins and ends.
  };

  static ChatLayout Read(const Json& file);

  Rendered Render(std::span<const ChatMessage> messages, ChatFormat::Ending ending) const;

  std::string start;
  std::optional<Turn> system;
  Turn user, assistant;
  std::string generation_prompt;
  std::optional<std::string> default_system;
  SystemPlace system_place = SystemPlace::kOwnTurn;
  bool alternate = false;
  bool think_blocks = false;
};

}  // namespace weft::internal
