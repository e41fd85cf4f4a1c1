#include "weft/models/tokenizer/chat_messages.h"

#include <fmt/format.h>

#include "weft/models/tokenizer/options.h"

namespace weft::internal {

std::vector<ChatMessage> ReadChatMessages(const Json& messages) {
  std::vector<ChatMessage> result;
  for (const Json& message : messages.items()) {
    const Json role = message["role"];
    if (role != "system" && role != "user" && role != "assistant") {
      role.Refuse(
          fmt::format(R"(must be "system", "user" or "assistant", not {})", role.Describe()));
    }
    RequireOnlyKeys(message, {"role", "content"});
    result.push_back({role.AsString(), message["content"].AsString()});
  }
  if (result.empty()) messages.Refuse("must have at least one message");
  return result;
}

}  // namespace weft::internal
