#include "weft/models/tokenizer/chat_format.h"

#include <absl/strings/str_replace.h>

#include <catch2/catch_test_macros.hpp>
#include <map>

#include "weft/io/file.h"
#include "weft/models/tokenizer/chat_messages.h"
#include "weft/models/tokenizer/chat_templates.h"
#include "weft/tests/models/hub/real_hub.h"
#include "weft/tests/models/tokenizer/answers.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft {
namespace {

using internal::Json;
using internal::ReadChatMessages;
using testing::AnswerFile;
using testing::ExpectError;
using testing::ReadAnswers;
using Ending = ChatFormat::Ending;
using Ids = std::vector<int64_t>;
using Messages = std::vector<ChatMessage>;

constexpr char kSmolLm2[] = "HuggingFaceTB/SmolLM2-135M-Instruct";

Tokenizer::FindFile Holding(std::map<std::string, std::string> files) {
  return [files = std::move(files)](const std::string& name) -> std::optional<std::string> {
    if (!files.contains(name)) return std::nullopt;
    return files.at(name);
  };
}

Json SmolLm2Config() {
  return Json::Load(testing::HubFileOrSkip(kSmolLm2, "tokenizer_config.json"));
}

Tokenizer FormOf(const Json& recorded) {
  return Tokenizer::Load(AnswerFile(recorded["tokenizer"].AsString() + ".tokenizer.json"));
}

Json RecordedTemplate(std::string_view name) {
  for (const Json& recorded : ReadAnswers("chat_templates.jsonl")) {
    if (recorded["name"] == name) return recorded;
  }
  Fail("no answers are recorded for {}", name);
}

Ending EndingOf(const Json& answer) {
  return answer.Get<bool>("generation_prompt") ? Ending::kGenerationPrompt : Ending::kLastMessage;
}

void CheckChats(const ChatFormat& format, const Tokenizer& tokenizer,
                const std::vector<Json>& answers) {
  for (const Json& answer : answers) {
    INFO(answer["messages"].Dump());
    const auto encode = [&] {
      return format.Encode(tokenizer, ReadChatMessages(answer["messages"]), EndingOf(answer));
    };
    if (answer.Has("refused")) {
      ExpectError(encode, {"messages["});
      continue;
    }
    const auto [ids, from_assistant] = encode();
    CHECK(ids == answer.Get<Ids>("ids"));
    if (answer.Has("from_assistant")) {
      CHECK(Ids(from_assistant.begin(), from_assistant.end()) == answer.Get<Ids>("from_assistant"));
    }
  }
  CHECK(answers.size() >= 5);
}

TEST_CASE("messages give the ids and the assistant's tokens of SmolLM2's chat template") {
  const auto files = Holding({{"tokenizer_config.json", SmolLm2Config().Dump()}});
  const Tokenizer tokenizer = Tokenizer::FromJson(
      internal::ReadFile(testing::HubFileOrSkip(kSmolLm2, "tokenizer.json"), 1 << 30),
      "tokenizer.json", files);
  for (const char* choice : {"", "chatml"}) {
    CheckChats(ChatFormat::ForModel(choice, files), tokenizer, ReadAnswers("smollm2_chats.jsonl"));
  }
  ExpectError([&] { ChatFormat::ForModel("llama3", files, kSmolLm2); },
              {kSmolLm2, "not llama3", "--chat-format chatml"});
}

TEST_CASE("a template is known with another default system message, but with no other change") {
  const std::string own = SmolLm2Config()["chat_template"].AsString();
  const auto with = [&](std::string_view from, std::string_view to) {
    REQUIRE(own.find(from) != std::string::npos);
    // The template's own file wins over the one in the settings.
    return Holding({{"chat_template.jinja", absl::StrReplaceAll(own, {{from, to}})},
                    {"tokenizer_config.json", Json::Object().Set("chat_template", own).Dump()}});
  };
  const Messages messages = {{"user", "Hi"}};
  CHECK(ChatFormat::ForModel("", with("SmolLM", "Weft"))
            .Render(messages, Ending::kLastMessage)
            .find("named Weft,") != std::string::npos);
  for (const auto& files : {with("SmolLM", "' + strftime_now('%Y') + '"), with("SmolLM", "\\t"),
                            with("['content']", "['content'] | trim"), with("!=", "==")}) {
    for (const char* choice : {"", "chatml"}) {
      ExpectError([&] { ChatFormat::ForModel(choice, files); }, {"--chat-format FILE.json"});
    }
  }
  const Json listed =
      Json::Array().Push(Json::Object().Set("name", "default").Set("template", own));
  CHECK(internal::FindChatTemplate(Holding(
            {{"tokenizer_config.json", Json::Object().Set("chat_template", listed).Dump()}})) ==
        own);
}

TEST_CASE("each known template's layout gives the ids that transformers gives") {
  const std::vector<Json> templates = ReadAnswers("chat_templates.jsonl");
  for (const Json& recorded : templates) {
    INFO(recorded["name"].AsString());
    internal::ChatTemplateSignature signature = {recorded["hash"].AsString()};
    if (recorded.Has("default_system")) {
      signature.default_system = recorded["default_system"].AsString();
    }
    const internal::ChatLayout layout =
        internal::RecognizeChatTemplate(
            signature, Holding({{"tokenizer_config.json", recorded["config"].Dump()}}))
            .value()
            .layout;
    const Tokenizer tokenizer = FormOf(recorded);
    for (const Json& answer : recorded["cases"].items()) {
      INFO(answer["messages"].Dump());
      const auto render = [&] {
        return layout.Render(ReadChatMessages(answer["messages"]), EndingOf(answer)).text;
      };
      if (answer.Has("refused")) {
        ExpectError(render, {"messages["});
      } else {
        CHECK(tokenizer.Encode(render(), Tokenizer::Special::kWithout) == answer.Get<Ids>("ids"));
      }
    }
  }
  CHECK(templates.size() > 10);
}

TEST_CASE("a format file is used whatever the model's template is") {
  const std::string path = testing::ScratchFolder() / "format.json";
  const auto check = [&](std::string_view name, const Json& file) {
    const Json recorded = RecordedTemplate(name);
    internal::WriteFile(path, file.Dump());
    CheckChats(ChatFormat::ForModel(path, Holding({{"chat_template.jinja", "{{ today }}"}})),
               FormOf(recorded), recorded["cases"].items());
  };
  check("gemma3", Json::Parse(R"({
    "start": "<bos>", "trim": true, "alternate": true, "system_place": "first_user_turn",
    "system": {"after": "\n\n", "trim": false},
    "user": {"before": "<start_of_turn>user\n", "after": "<end_of_turn>\n"},
    "assistant": {"before": "<start_of_turn>model\n", "after": "<end_of_turn>\n"}})",
                              "gemma3"));
  Json chatml = Json::Object();
  for (const std::string role : {"system", "user", "assistant"}) {
    chatml.Set(
        role,
        Json::Object().Set("before", "<|im_start|>" + role + "\n").Set("after", "<|im_end|>\n"));
  }
  check("qwen3", Json(chatml).Set("think_blocks", true));
  check("qwen3_thinking_2507", Json(chatml)
                                   .Set("think_blocks", true)
                                   .Set("generation_prompt", "<|im_start|>assistant\n<think>\n"));
  check("qwen2_5", chatml.Set("default_system", RecordedTemplate("qwen2_5")["default_system"]));
}

TEST_CASE("a token that holds the space before an answer belongs to the assistant") {
  const Tokenizer tokenizer = Tokenizer::Load(AnswerFile("mistral_form.tokenizer.json"));
  const ChatFormat format = ChatFormat::FromJson(R"({"start": "<s>",
      "user": {"before": "[INST] ", "after": " Say:"}, "assistant": {"before": " ", "after": "</s>"}})");
  const Messages messages = {
      {"user", "a"}, {"assistant", "the mill"}, {"user", "b"}, {"assistant", "is"}};
  const auto [ids, from_assistant] = format.Encode(tokenizer, messages, Ending::kLastMessage);
  Ids said = {tokenizer.IdOf("<s>").value()};
  for (size_t i = 0; i < ids.size(); ++i) {
    if (from_assistant[i]) said.push_back(ids[i]);
  }
  CHECK(tokenizer.Decode(said) == "<s> the mill</s> is</s>");
}

TEST_CASE("a generation prompt opens the assistant's turn, of which nothing is said yet") {
  const Tokenizer tokenizer = Tokenizer::Load(AnswerFile("qwen_form.tokenizer.json"));
  const Tokenizer::FindFile find_file = Holding({});
  const ChatFormat format = ChatFormat::ForModel("chatml", find_file);
  const ChatMessage messages[] = {{"system", "Be brief."}, {"user", "What is a weft?"}};
  const auto [ids, from_assistant] =
      format.Encode(tokenizer, messages, ChatFormat::Ending::kGenerationPrompt);
  CHECK(tokenizer.Decode(ids).ends_with("weft?<|im_end|>\n<|im_start|>assistant\n"));
  CHECK(from_assistant == std::vector<bool>(ids.size(), false));
}

TEST_CASE("a model without a template takes a named format, and needs one") {
  const Messages messages = {{"user", " Hi "}};
  CHECK(ChatFormat::ForModel("chatml", nullptr).Render(messages, Ending::kGenerationPrompt) ==
        "<|im_start|>user\n Hi <|im_end|>\n<|im_start|>assistant\n");
  CHECK(ChatFormat::ForModel("llama3", nullptr).Render(messages, Ending::kLastMessage) ==
        "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>");
  ExpectError([] { ChatFormat::ForModel("", nullptr, "base"); },
              {"base has no chat template", "--chat-format"});
  ExpectError([] { ChatFormat::ForModel("vicuna", nullptr); }, {"vicuna", "chatml, llama3"});
  ExpectError([] { ChatFormat::ForModel("missing.json", nullptr); }, {"missing.json"});
}

TEST_CASE("a mistake in a format file or in messages is named by its key") {
  const auto bad_format = [](const char* keys, std::string_view why) {
    const std::string file = fmt::format(R"({{"assistant": {{}}, {}}})", keys);
    ExpectError([&] { ChatFormat::FromJson(file, "f.json"); }, {"f.json", why});
  };
  bad_format(R"("start": "")", "user");
  bad_format(R"("user": {"prefix": "a"})", "user.prefix");
  bad_format(R"("user": {}, "default_system": "a")", "default_system needs");
  bad_format(R"("user": {}, "system_place": "top")", "system_place must be");
  const auto bad_messages = [](const char* messages, std::string_view why) {
    const Json line = Json::Parse(fmt::format(R"({{"messages": {}}})", messages), "line 3");
    ExpectError([&] { ReadChatMessages(line["messages"]); }, {"line 3", why});
  };
  bad_messages("[]", "at least one message");
  bad_messages(R"("Hi")", "messages must be");
  bad_messages(R"([{"role": "tool", "content": ""}])", "messages[0].role");
  bad_messages(R"([{"role": "user", "content": []}])", "messages[0].content");
  bad_messages(R"([{"role": "assistant", "tool_calls": []}])", "messages[0].tool_calls");
  const ChatFormat format = ChatFormat::ForModel("chatml", nullptr);
  ExpectError([&] { format.Render(Messages{{"bot", ""}}, Ending::kLastMessage); }, {"\"bot\""});
  ExpectError([&] { format.Render(Messages{{"user", "\xE9"}}, Ending::kLastMessage); }, {"UTF-8"});
}

}  // namespace
}  // namespace weft
