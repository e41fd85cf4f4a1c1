#pragma once

#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/chat_format.h"

namespace weft::internal {

// Reads an array such as [{"role": "user", "content": "Hello"}]. It refuses an empty array, other
// roles than system, user and assistant, and other keys, such as "tool_calls", by their key path.
std::vector<ChatMessage> ReadChatMessages(const Json& messages);

}  // namespace weft::internal
