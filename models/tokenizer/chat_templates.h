#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weft/models/tokenizer/chat_layout.h"
#include "weft/models/tokenizer/tokenizer.h"

// The Jinja chat templates whose output weft can reproduce. A template is a program, and a small
// edit can change what it prints, so it is known by its hash and never by its looks.
namespace weft::internal {

// The layout of "chatml" or "llama3", for a model without a template.
std::optional<ChatLayout> NamedChatLayout(std::string_view name);

// The text of the template that transformers takes from a model's files, if there is one.
std::optional<std::string> FindChatTemplate(const Tokenizer::FindFile& files);

struct ChatTemplateSignature {
  // The SHA-256 of the template, in which a zero byte stands for the default system message.
  std::string hash;
  // The plain text of a ChatML system turn that the template spells out. Models that share a
  // template often differ in it.
  std::optional<std::string> default_system;
};
ChatTemplateSignature SignatureOf(std::string_view text);

struct KnownChatTemplate {
  std::string_view name;  // Of its family, such as "chatml".
  ChatLayout layout;
};
// `files` gives the bos_token and eos_token, if the template uses them.
std::optional<KnownChatTemplate> RecognizeChatTemplate(const ChatTemplateSignature& signature,
                                                       const Tokenizer::FindFile& files);

}  // namespace weft::internal
