#include "weft/models/tokenizer/chat_format.h"

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/utf8.h"
#include "weft/models/tokenizer/chat_layout.h"
#include "weft/models/tokenizer/chat_templates.h"

namespace weft {

ChatFormat::ChatFormat(internal::ChatLayout layout)
    : layout_(std::make_shared<const internal::ChatLayout>(std::move(layout))) {}

ChatFormat ChatFormat::ForModel(const std::string& choice, const Tokenizer::FindFile& files,
                                std::string_view model) {
  if (choice.ends_with(".json")) {
    return FromJson(internal::ReadFile(choice, internal::kMaxJsonBytes), choice);
  }
  std::optional<internal::ChatLayout> named = internal::NamedChatLayout(choice);
  if (!choice.empty() && !named) {
    Fail("--chat-format must be chatml, llama3 or the path of a .json file, not {}",
         internal::Quoted(choice));
  }
  const std::optional<std::string> text = internal::FindChatTemplate(files);
  if (!text) {
    if (named) return ChatFormat(*std::move(named));
    Fail("{} has no chat template: pass --chat-format chatml, llama3 or FILE.json", model);
  }
  std::optional<internal::KnownChatTemplate> known =
      internal::RecognizeChatTemplate(internal::SignatureOf(*text), files);
  if (!known) {
    Fail(
        "{} has a chat template that weft does not know{}, so it cannot promise the template's "
        "ids: describe the format in a file and pass --chat-format FILE.json",
        model, named ? " to be " + choice : "");
  }
  if (named && known->name != choice) {
    Fail("the chat template of {} is {}, not {}: {}leave out --chat-format", model, known->name,
         choice,
         internal::NamedChatLayout(known->name)
             ? fmt::format("pass --chat-format {} or ", known->name)
             : "");
  }
  return ChatFormat(std::move(known->layout));
}

ChatFormat ChatFormat::FromJson(std::string json, std::string_view source) {
  return ChatFormat(internal::ChatLayout::Read(internal::Json::Parse(std::move(json), source)));
}

std::string ChatFormat::Render(std::span<const ChatMessage> messages, Ending ending) const {
  return layout_->Render(messages, ending).text;
}

ChatFormat::Encoded ChatFormat::Encode(const Tokenizer& tokenizer,
                                       std::span<const ChatMessage> messages, Ending ending) const {
  auto [text, bounds] = layout_->Render(messages, ending);
  Encoded result;
  tokenizer.Append(text, result.ids, bounds);
  result.from_assistant.resize(result.ids.size());
  for (size_t i = 0; i < bounds.size(); i += 2) {
    for (size_t at = bounds[i]; at < bounds[i + 1]; ++at) result.from_assistant[at] = true;
  }
  return result;
}

}  // namespace weft
