#include "weft/models/tokenizer/chat_layout.h"

#include <string_view>

#include "weft/base/error.h"
#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/unicode.h"

namespace weft::internal {
namespace {

using SystemPlace = ChatLayout::SystemPlace;

ChatLayout::Turn ReadTurn(const Json& turn, bool trim) {
  RequireOnlyKeys(turn, {"before", "after", "trim"});
  return {turn.Get<std::string>("before", ""), turn.Get<std::string>("after", ""),
          turn.Get<bool>("trim", trim)};
}

SystemPlace ReadSystemPlace(const Json& place) {
  if (place.AsString() == "own_turn") return SystemPlace::kOwnTurn;
  if (place.AsString() == "first_user_turn") return SystemPlace::kFirstUserTurn;
  if (place.AsString() == "last_user_turn") return SystemPlace::kLastUserTurn;
  place.Refuse(fmt::format(R"(must be "own_turn", "first_user_turn" or "last_user_turn", not {})",
                           place.Describe()));
}

// Jinja trims as Python does, which also counts four ASCII separators as white space.
bool IsPythonSpace(char32_t code) { return IsWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }
bool IsNewline(char32_t code) { return code == '\n'; }

std::string_view ContentIn(const ChatLayout::Turn& turn, std::string_view content) {
  return turn.trim ? TrimEnd(TrimStart(content, IsPythonSpace), IsPythonSpace) : content;
}

void CheckMessages(const ChatLayout& layout, std::span<const ChatMessage> messages) {
  if (messages.empty()) Fail("a conversation needs at least one message");
  const size_t first_turn = messages[0].role == "system" ? 1 : 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto& [role, content] = messages[i];
    if (role != "system" && role != "user" && role != "assistant") {
      Fail("messages[{}] has the role {}, which is not system, user or assistant", i, Quoted(role));
    }
    if (const size_t bad = FindInvalidUtf8(content); bad != std::string_view::npos) {
      Fail("the content of messages[{}] is not UTF-8: byte 0x{:02X} at offset {}", i,
           static_cast<uint8_t>(content[bad]), bad);
    }
    if (role == "system" && !layout.system) {
      Fail("messages[{}] is a system message, and this chat format has none", i);
    }
    if (role == "system" && layout.system_place != SystemPlace::kOwnTurn &&
        (i > 0 || messages.size() == 1 || messages[1].role != "user")) {
      Fail(
          "messages[{}] is a system message, which this chat format takes only at the start and "
          "before a user's message",
          i);
    }
    if (!layout.alternate || i < first_turn) continue;
    if (const char* due = (i - first_turn) % 2 == 0 ? "user" : "assistant"; role != due) {
      Fail(
          "messages[{}] has the role {}, not {}: in this chat format, user and assistant alternate",
          i, role, due);
    }
  }
}

// The index of the user's last message that is not a tool's answer, or else of the last message.
size_t LastQuestion(std::span<const ChatMessage> messages) {
  for (size_t i = messages.size(); i-- > 0;) {
    const auto& [role, content] = messages[i];
    const bool from_tool =
        content.starts_with("<tool_response>") && content.ends_with("</tool_response>");
    if (role == "user" && !from_tool) return i;
  }
  return messages.size() - 1;
}

// Qwen3 forgets its reasoning once the user has asked again, and its last answer always has a
// block, even an empty one.
std::string WithThinkBlock(std::string_view content, bool after_last_question, bool is_last) {
  constexpr std::string_view kOpen = "<think>", kClose = "</think>";
  std::string_view reasoning;
  if (const size_t close = content.find(kClose); close != std::string_view::npos) {
    reasoning = content.substr(0, close);
    if (const size_t open = reasoning.rfind(kOpen); open != std::string_view::npos) {
      reasoning.remove_prefix(open + kOpen.size());
    }
    reasoning = TrimEnd(TrimStart(reasoning, IsNewline), IsNewline);
    content = TrimStart(content.substr(content.rfind(kClose) + kClose.size()), IsNewline);
  }
  if (!after_last_question || (!is_last && reasoning.empty())) return std::string(content);
  return fmt::format("{}\n{}\n{}\n\n{}", kOpen, reasoning, kClose, TrimStart(content, IsNewline));
}

}  // namespace

ChatLayout ChatLayout::Read(const Json& file) {
  RequireOnlyKeys(file, {"start", "system", "user", "assistant", "generation_prompt",
                         "default_system", "system_place", "trim", "alternate", "think_blocks"});
  const bool trim = file.Get<bool>("trim", false);
  ChatLayout layout = {
      .start = file.Get<std::string>("start", ""),
      .user = ReadTurn(file["user"], trim),
      .assistant = ReadTurn(file["assistant"], trim),
      .system_place = ReadSystemPlace(file.Find("system_place").value_or("own_turn")),
      .alternate = file.Get<bool>("alternate", false),
      .think_blocks = file.Get<bool>("think_blocks", false)};
  layout.generation_prompt = file.Get<std::string>("generation_prompt", layout.assistant.before);
  if (file.Has("system")) layout.system = ReadTurn(file["system"], trim);
  if (const std::optional<Json> text = file.Find("default_system")) {
    if (!layout.system) text->Refuse("needs the key system, which says how to write it");
    layout.default_system = text->AsString();
  }
  return layout;
}

ChatLayout::Rendered ChatLayout::Render(std::span<const ChatMessage> messages,
                                        ChatFormat::Ending ending) const {
  CheckMessages(*this, messages);
  const auto system_turn = [&](std::string_view content) {
    if (!system) return std::string();
    return fmt::format("{}{}{}", system->before, ContentIn(*system, content), system->after);
  };
  const size_t first_turn = messages[0].role == "system" ? 1 : 0;
  std::string opening;
  if (first_turn == 1) {
    opening = system_turn(messages[0].content);
  } else if (default_system) {
    opening = system_turn(*default_system);
  }

  Rendered result = {start};
  std::string& text = result.text;
  if (system_place == SystemPlace::kOwnTurn) text += opening;
  const size_t last_question = LastQuestion(messages);
  for (size_t i = first_turn; i < messages.size(); ++i) {
    const auto& [role, content] = messages[i];
    const bool is_last = i + 1 == messages.size();
    if (role == "system") {
      text += system_turn(content);
    } else if (role == "user") {
      const bool holds_system = (system_place == SystemPlace::kFirstUserTurn && i == first_turn) ||
                                (system_place == SystemPlace::kLastUserTurn && is_last);
      text += user.before;
      if (holds_system) text += opening;
      text.append(ContentIn(user, content)).append(user.after);
    } else {
      text += assistant.before;
      result.assistant_bounds.push_back(text.size());
      const std::string_view said = ContentIn(assistant, content);
      text += think_blocks ? WithThinkBlock(said, i > last_question, is_last) : said;
      text += assistant.after;
      result.assistant_bounds.push_back(text.size());
    }
  }
  if (ending == ChatFormat::Ending::kGenerationPrompt) text += generation_prompt;
  return result;
}

}  // namespace weft::internal
