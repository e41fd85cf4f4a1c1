#include "weft/models/tokenizer/chat_templates.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <openssl/sha.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/io/json.h"
#include "weft/models/tokenizer/settings.h"

namespace weft::internal {
namespace {

using FindFile = Tokenizer::FindFile;

// The variables that transformers gives a template.
struct TemplateTokens {
  std::string bos() const { return Required(bos_token, "bos_token"); }
  std::string eos() const { return Required(eos_token, "eos_token"); }
  static std::string Required(const std::optional<std::string>& token, const char* key) {
    if (!token) Fail("the chat template uses {}, which tokenizer_config.json does not give", key);
    return *token;
  }

  std::optional<std::string> bos_token, eos_token;
};

// Each turn is `open`, the role, `header_end`, the content and `close`.
ChatLayout WithRoleHeaders(const std::string& open, const char* header_end, const char* close,
                           bool trim) {
  const auto turn = [&](const char* role) {
    return ChatLayout::Turn{open + role + header_end, close, trim};
  };
  return {.system = turn("system"),
          .user = turn("user"),
          .assistant = turn("assistant"),
          .generation_prompt = turn("assistant").before};
}

ChatLayout ChatMl(const TemplateTokens&) {
  return WithRoleHeaders("<|im_start|>", "\n", "<|im_end|>\n", false);
}

ChatLayout Qwen3(const TemplateTokens& tokens) {
  ChatLayout layout = ChatMl(tokens);
  layout.think_blocks = true;
  return layout;
}

ChatLayout Qwen3Thinking(const TemplateTokens& tokens) {
  ChatLayout layout = Qwen3(tokens);
  layout.generation_prompt += "<think>\n";
  return layout;
}

ChatLayout Llama3(const TemplateTokens& tokens) {
  ChatLayout layout =
      WithRoleHeaders("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", true);
  layout.start = tokens.bos();
  return layout;
}

ChatLayout Gemma(const TemplateTokens& tokens) {
  return {.start = tokens.bos(),
          .user = {"<start_of_turn>user\n", "<end_of_turn>\n", true},
          .assistant = {"<start_of_turn>model\n", "<end_of_turn>\n", true},
          .generation_prompt = "<start_of_turn>model\n",
          .alternate = true};
}

ChatLayout Gemma3(const TemplateTokens& tokens) {
  ChatLayout layout = Gemma(tokens);
  layout.system = ChatLayout::Turn{"", "\n\n"};
  layout.system_place = ChatLayout::SystemPlace::kFirstUserTurn;
  return layout;
}

ChatLayout Mistral(const TemplateTokens& tokens) {
  return {.start = tokens.bos(),
          .system = ChatLayout::Turn{"", "\n\n"},
          .user = {" [INST] ", " [/INST]"},
          .assistant = {" ", tokens.eos()},
          .system_place = ChatLayout::SystemPlace::kFirstUserTurn,
          .alternate = true};
}

ChatLayout MistralV3(const TemplateTokens& tokens) {
  ChatLayout layout = Mistral(tokens);
  layout.user = {"[INST] ", "[/INST]"};
  layout.assistant.trim = true;
  layout.system_place = ChatLayout::SystemPlace::kLastUserTurn;
  return layout;
}

struct TemplateEntry {
  std::string_view hash, name;
  ChatLayout (*layout)(const TemplateTokens&);
};

// tools/peers/record_chats.py records what transformers makes of each.
constexpr TemplateEntry kKnownTemplates[] = {
    // ChatML alone.
    {"153280e3ff55d19da1398bdb3914ee2a51b80429bfaedde11d7d216c39db80f3", "chatml", ChatMl},
    // SmolLM2, Qwen1.5 and Qwen2.
    {"f388b99be8b634a8f6872de3deec5845c40c5709c016cb3a171d40bed0a6410f", "chatml", ChatMl},
    // Qwen2.5, in two revisions.
    {"78d289917d18deff8d4e71c272368236636a2d52e0f74f53802ecf1f6cdff0d6", "chatml", ChatMl},
    {"d4b0508cbf7cd2768681a7e736cfd48a4ea00b7de99d6c580c75595aa5644a37", "chatml", ChatMl},
    // Qwen3, in two revisions.
    {"a55ee1b1660128b7098723e0abcd92caa0788061051c62d51cbe87d9cf1974d8", "chatml", Qwen3},
    {"87a2728cb8dc9fe424d624542f6060ec05a1d285ebbec578bb078900e33396b5", "chatml", Qwen3},
    // Qwen3-Instruct-2507, in two revisions.
    {"64f85b198065d0fba2a81f37e10ed68161ce2c19a754c7100e67e0ca2ee9c326", "chatml", ChatMl},
    {"40c21f34cf67d8c760ef72f8ad3ae5afad514299d4b06e91dd9a8d705af7b541", "chatml", Qwen3},
    // Qwen3-Thinking-2507.
    {"3802169b2a02b81e6adb7ab4f64f91ff02db753c8c3a64a01c35192d3a61d8d7", "chatml", Qwen3Thinking},
    // Llama 3. Later versions write a date.
    {"ba03a121d097859c7b5b9cd03af99aafe95275210d2876f642ad9929a150f122", "llama3", Llama3},
    // Gemma and Gemma 2.
    {"ecd6ae513fe103f0eb62e8ab5bfa8d0fe45c1074fa398b089c93a7e70c15cfd6", "gemma", Gemma},
    // Gemma 3.
    {"8d9e3a3c114fb2053ec500184677af4f7e5f8ec2582443cd535834e68b3ade29", "gemma", Gemma3},
    // Mistral 7B Instruct v0.1 and v0.2, in the revision of July 2024.
    {"bbc58aad99454df60138be9530c9601a0adfe3d8932cda975e1f10b2410ddc51", "mistral", Mistral},
    // Mistral 7B Instruct v0.3.
    {"cafb64e0e9e5fd2503054b3479593fae39cbdfd52338ce8af9bb4664a8eb05bd", "mistral", MistralV3},
};

// The text of the last ChatML system turn, if it can stand in a Jinja string as it is.
std::optional<std::string> DefaultSystemIn(std::string_view text) {
  constexpr std::string_view kHeader = "<|im_start|>system";
  const size_t header = text.rfind(kHeader);
  if (header == std::string_view::npos) return std::nullopt;
  text.remove_prefix(header + kHeader.size());
  if (!absl::ConsumePrefix(&text, "\n") && !absl::ConsumePrefix(&text, "\\n")) return std::nullopt;
  const size_t end = text.find("<|im_end|>");
  if (end == 0 || end == std::string_view::npos || text.find_first_of("'\\\r") < end) {
    return std::nullopt;
  }
  return std::string(text.substr(0, end));
}

}  // namespace

std::optional<ChatLayout> NamedChatLayout(std::string_view name) {
  if (name == "chatml") return ChatMl({});
  if (name == "llama3") return Llama3({.bos_token = "<|begin_of_text|>"});
  return std::nullopt;
}

std::optional<std::string> FindChatTemplate(const FindFile& files) {
  if (auto text = files ? files("chat_template.jinja") : std::nullopt) return text;
  const std::optional<Json> own =
      FindJsonIn(files, "tokenizer_config.json").value_or(Json::Object()).Find("chat_template");
  if (!own) return std::nullopt;
  if (!own->is_array()) return own->AsString();
  std::optional<std::string> chosen;
  for (const Json& entry : own->items()) {
    if (entry["name"] == "default") chosen = entry["template"].AsString();
  }
  if (!chosen) own->Refuse(R"(has no template named "default": pass --chat-format FILE.json)");
  return chosen;
}

ChatTemplateSignature SignatureOf(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return {};
  // Jinja reads CRLF as LF, and drops one newline at the end.
  std::string plain = absl::StrReplaceAll(text, {{"\r\n", "\n"}});
  if (plain.ends_with('\n')) plain.pop_back();
  const std::optional<std::string> system = DefaultSystemIn(plain);
  if (system) plain = absl::StrReplaceAll(plain, {{*system, std::string_view("\0", 1)}});
  unsigned char hash[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(plain.data()), plain.size(), hash);
  return {absl::BytesToHexString({reinterpret_cast<const char*>(hash), sizeof(hash)}), system};
}

std::optional<KnownChatTemplate> RecognizeChatTemplate(const ChatTemplateSignature& signature,
                                                       const FindFile& files) {
  const auto* entry = std::ranges::find(kKnownTemplates, signature.hash, &TemplateEntry::hash);
  if (entry == std::end(kKnownTemplates)) return std::nullopt;
  const TokenizerSettings settings(Json::Object(), files);
  KnownChatTemplate known = {entry->name, entry->layout({settings.bos_token, settings.eos_token})};
  known.layout.default_system = signature.default_system;
  return known;
}

}  // namespace weft::internal
