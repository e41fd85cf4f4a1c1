#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/models/tokenizer/tokenizer.h"

namespace weft {

namespace internal {
struct ChatLayout;
}  // namespace internal

struct ChatMessage {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
};

// Turns a conversation into text and ids, as transformers' apply_chat_template does. A format is
// data, which docs/files.md describes, and weft runs no Jinja. It is immutable and cheap to copy.
//
//   const ChatFormat format = ChatFormat::ForModel("", find_file);
//   const ChatMessage messages[] = {{"user", "What is a weft?"}};
//   const auto ids = format.Encode(tokenizer, messages, ChatFormat::Ending::kGenerationPrompt).ids;
class ChatFormat {
 public:
  // Whether the text ends by opening the assistant's next turn, or with the last message.
  enum class Ending : uint8_t { kGenerationPrompt, kLastMessage };

  struct Encoded {
    std::vector<int64_t> ids;
    // For each id, whether it is part of what the assistant says or of the text that ends its turn.
    std::vector<bool> from_assistant;
  };

  // `choice` is the value of --chat-format. An empty one takes the format of the model's own
  // template. "chatml" and "llama3" are refused if the model has a template of another kind. The
  // path of a .json file is used whatever the model has. `model` names the model in messages.
  static ChatFormat ForModel(const std::string& choice, const Tokenizer::FindFile& files,
                             std::string_view model = "the model");
  // The contents of such a .json file; `source` names it in messages.
  static ChatFormat FromJson(std::string json, std::string_view source = "the chat format");

  // These refuse a conversation that the format cannot express, naming the message.
  std::string Render(std::span<const ChatMessage> messages, Ending ending) const;
  // The tokenizer adds no beginning-of-text token, since the format has its own.
  Encoded Encode(const Tokenizer& tokenizer, std::span<const ChatMessage> messages,
                 Ending ending) const;

 private:
  explicit ChatFormat(internal::ChatLayout layout);

  std::shared_ptr<const internal::ChatLayout> layout_;
};

}  // namespace weft
