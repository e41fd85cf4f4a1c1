// Files as rows: DataSet, and a rank's DataReader.

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <numeric>

#include "weft/comm/launch.h"
#include "weft/io/file.h"
#include "weft/models/data/data_reader.h"
#include "weft/models/data/plain_text.h"
#include "weft/models/data/row_order.h"
#include "weft/models/data/token_file.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft {
namespace {

using Ids = std::vector<int64_t>;
using testing::ExpectError;

const Tokenizer& TinyTokenizer() {
  static const Tokenizer tokenizer = Tokenizer::Load("tests/data/tiny_gpt2/tokenizer.json");
  return tokenizer;
}

std::string FileWith(const std::string& name, std::string_view bytes) {
  const std::string path = testing::ScratchFolder() / name;
  internal::WriteFile(path, bytes);
  return path;
}

DataSet OpenRows(const std::vector<std::string>& paths, const RowOptions& rows) {
  const auto chatml = [] { return ChatFormat::ForModel("chatml", nullptr); };
  return DataSet(paths, TinyTokenizer(), rows,
                 {.chat_format = chatml, .end_token = 330, .vocabulary = 331});
}

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
std::string LlmcBytes(const std::vector<T>& tokens) {
  std::vector<int32_t> header = {sizeof(T) == 2 ? 20240520 : 20240801, sizeof(T) == 2 ? 1 : 7,
                                 static_cast<int32_t>(tokens.size())};
  header.resize(256);
  return Bytes(header) + Bytes(tokens);
}

// The index of two documents, of 3 and 4 tokens.
std::string IndexBytes(char code, int64_t token_bytes) {
  return std::string("MMIDIDX\0\0", 9) + Bytes(Ids{1}) + code + Bytes(Ids{2, 3}) +
         Bytes(std::vector<int32_t>{3, 4}) + Bytes(Ids{0, 3 * token_bytes}) + Bytes(Ids{0, 1, 2});
}

constexpr char kThreeDocuments[] = R"({"input_ids": [1, 2, 3]}
{"input_ids": [4, 5], "labels": [4, 9]}
{"input_ids": [6, 7, 8, 9, 10, 11, 12], "labels": [6, -100, 8, 9, 10, 11, 12]}
)";

TEST_CASE("a document is one row, and a longer one is cut") {
  const DataSet data = OpenRows({FileWith("a.jsonl", kThreeDocuments)}, {5});
  CHECK(data.rows() == 3);
  CHECK(data.Row(1).targets == Ids{9, -100});
  CHECK(data.Row(2).inputs == Ids{6, 7, 8, 9, 10});
  CHECK(data.Row(2).targets == Ids{-100, 8, 9, 10, -100});
  CHECK(data.Row(3).inputs == Ids{1, 2, 3});
  CHECK(data.Count(0, 3).targets == 6);
  CHECK(data.Count(0, 2).longest == 3);
  CHECK(data.notes().at(0).ends_with("1 of 3 documents was cut to 5 tokens; the longest has 7"));
}

TEST_CASE("a packed row has whole documents, and none predicts the next one's first token") {
  const DataSet data = OpenRows({FileWith("a.jsonl", kThreeDocuments)}, {5, true});
  CHECK(data.rows() == 2);
  CHECK(data.Row(0).inputs == Ids{1, 2, 3, 4, 5});
  CHECK(data.Row(0).targets == Ids{2, 3, -100, 9, -100});
  CHECK(data.Row(0).positions == Ids{0, 1, 2, 0, 1});
  // After one unpacked row, the second document has yet to be read, and after two the third.
  CHECK(data.NextRowAfter(1, {5}) == 0);
  CHECK(data.NextRowAfter(2, {5}) == 1);
  CHECK(data.NextRowAfter(5, {7}) == 3);
}

TEST_CASE("only a completion and an assistant's turns count") {
  const std::string lines = R"({"prompt": "The mill ", "completion": "stood"}
{"prompt": "repeated", "messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})";
  const DataSet data = OpenRows({FileWith("a.jsonl", lines)}, {200});
  const auto counted = [&](int64_t row) {
    Ids targets = data.Row(row).targets;
    std::erase(targets, -100);
    return TinyTokenizer().Decode(targets);
  };
  CHECK(counted(0) == " stood<|endoftext|>");  // The space is part of the word's first token.
  CHECK(counted(1) == "b<|im_end|>\n");
}

TEST_CASE("documents read the same however they were saved, and from several files") {
  const std::string clean = internal::ReadText("tests/data/training_text/documents.jsonl", 1 << 20);
  const DataSet expected = OpenRows({FileWith("a.jsonl", clean)}, {48, true});
  const size_t middle = clean.find('\n', clean.size() / 2);
  std::string utf16 = "\xFF\xFE";
  for (const char16_t c : std::filesystem::path(clean).u16string()) utf16 += Bytes(std::vector{c});
  const std::vector<std::string> variants[] = {
      {FileWith("A.JSONL", "\xEF\xBB\xBF" + absl::StrReplaceAll(clean, {{"\n", "\r\n \r\n"}}))},
      {FileWith("a.ndjson", absl::StrReplaceAll(clean, {{"\n", "\r"}}))},
      {FileWith("a.json", utf16)},
      {FileWith("a.jsonl", clean.substr(0, middle)), FileWith("empty.jsonl", ""),
       FileWith("b.jsonl", clean.substr(middle))}};
  for (const std::vector<std::string>& paths : variants) {
    CAPTURE(paths);
    const DataSet data = OpenRows(paths, {48, true});
    CHECK(data.checksum() == expected.checksum());
    REQUIRE(data.rows() == expected.rows());
    for (int row = 0; row < data.rows(); ++row)
      CHECK(data.Row(row).inputs == expected.Row(row).inputs);
  }
}

TEST_CASE("lines keep their numbers across the blocks that a file is read in") {
  // The first block of 8 MiB ends between a CR and its LF, and the third line is longer than one.
  const std::string first((8 << 20) - 1, ' '), third(9 << 20, ' ');
  const std::string path = FileWith("a.jsonl", first + "\r\n{\"text\": \"a\"}\r\n" + third + "\n7");
  ExpectError([&] { OpenRows({path}, {8}); }, {"a.jsonl, line 4: it must be a JSON object, not 7"});
}

TEST_CASE("a bad line is named by its file and number") {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"text": "a")", "column"},
      {R"({"content": "a"})", R"(has only "content")"},
      {R"({"text": 3})", "text must be a string"},
      {R"({"completion": "a"})", "prompt"},
      {R"({"text": "a", "messages": []})", "both"},
      {R"({"messages": [{"role": "tool", "content": "a"}]})", "tool"},
      {R"({"input_ids": []})", "no tokens"},
      {R"({"input_ids": [1, 331]})", "is 331, but the model's vocabulary"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "has 1 items, but input_ids has 2"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "is -1"},
      {"{\"text\": \"caf\xE9\"}", "0xE9 is not UTF-8"}};
  for (const auto& [line, part] : cases) {
    const std::string path = FileWith("a.jsonl", "{\"text\": \"a\"}\n\n" + line + "\n{\n");
    ExpectError([&] { OpenRows({path}, {8}); }, {"a.jsonl, line 3: ", part});
  }
  ExpectError([] { OpenRows({FileWith("a.jsonl", "\n")}, {8}); }, {"has no documents"});
  ExpectError([] { OpenRows({FileWith("a.jsonl", R"({"input_ids": [1]})")}, {8}); },
              {"no token that counts"});
  ExpectError([] { OpenRows({FileWith("a.jsonl", kThreeDocuments), FileWith("b.txt", "b")}, {8}); },
              {"give files of one kind"});
}

TEST_CASE("a file that changes after its scan is not trained on") {
  const std::string path = FileWith("a.jsonl", kThreeDocuments);
  const DataSet data = OpenRows({path}, {5});
  internal::WriteFile(path, absl::StrReplaceAll(kThreeDocuments, {{"[4, 5]", "[4, 6]"}}));
  ExpectError([&] { data.Row(1); }, {"no longer as it was"});

  const std::string tokens = FileWith("a.bin", LlmcBytes<uint16_t>({1, 2, 3}));
  const DataSet stream = OpenRows({tokens}, {2});
  internal::WriteFile(tokens, LlmcBytes<uint16_t>({3, 2, 1}));
  ExpectError([&] { stream.Row(0); }, {"no longer as it was"});
}

TEST_CASE("token files of both formats are joined, and their rows overlap by one token") {
  const std::string pair = FileWith("c.bin", Bytes(std::vector<int32_t>{7, 8, 9, 10, 11, 12, 13}));
  const std::string stem = pair.substr(0, pair.size() - 4);
  internal::WriteFile(stem + ".idx", IndexBytes(4, 4));
  const std::vector<std::string> paths = {FileWith("a.bin", LlmcBytes<uint16_t>({0, 1, 2, 3, 4})),
                                          FileWith("b.bin", LlmcBytes<uint32_t>({5, 6})),
                                          stem + GENERATE("", ".bin", ".idx")};
  const DataSet data = OpenRows(paths, {4});
  CHECK(data.rows() == 3);
  CHECK(data.Row(1).inputs == Ids{4, 5, 6, 7});
  CHECK(data.Row(1).targets == Ids{5, 6, 7, 8});
  CHECK(data.Row(3).inputs == Ids{0, 1, 2, 3});
  CHECK(OpenRows(paths, {.sequence = 4, .keep_rest = true}).Row(3).targets == Ids{13});
}

TEST_CASE("a token file that is cut off, foreign or of another tokenizer is refused") {
  const std::string sound = LlmcBytes<uint16_t>({1, 2, 3, 4, 5, 6, 7});
  const auto refused = [](const std::string& tokens, const std::string& index, const char* part) {
    const std::string path = FileWith("a.bin", tokens);
    if (!index.empty()) internal::WriteFile(path.substr(0, path.size() - 3) + "idx", index);
    ExpectError([&] { OpenRows({path}, {2}); }, {part});
  };
  refused(sound.substr(0, sound.size() - 2), "", "its header has 7 tokens");
  refused(sound.substr(0, 500), "", "is cut off");
  refused(sound.substr(1024), "", "a.idx is missing");
  refused(LlmcBytes<uint16_t>({1, 2, 50256}), "", "token 2 of");
  refused(sound.substr(1026), IndexBytes(8, 2), "lists 14 bytes of tokens: it has 12");
  refused(sound.substr(1024), IndexBytes(8, 2).substr(0, 60), "cannot list 2 sequences");
  refused(sound.substr(1024), IndexBytes(7, 2), "dtype code 7");
  refused(Bytes(std::vector<int16_t>{1, 2, 3, -1, 5, 6, 7}), IndexBytes(3, 2), "is -1");
}

TEST_CASE("a written token file has the bytes that llm.c and Megatron write") {
  const std::string path = testing::ScratchFolder() / "a.bin";
  const auto write = [&](internal::TokenFormat format, int64_t vocabulary) {
    internal::TokenFileWriter writer(path, format, vocabulary);
    for (const Ids& document : {Ids{1, 2, 3}, Ids{4, 5, 6, 300}}) {
      writer.Append(document);
      writer.EndDocument();
    }
    writer.Commit();
    return internal::ReadFile(path, 1 << 20);
  };
  using enum internal::TokenFormat;
  CHECK(write(kLlmc, 65536) == LlmcBytes<uint16_t>({1, 2, 3, 4, 5, 6, 300}));
  CHECK(write(kLlmc, 65537) == LlmcBytes<uint32_t>({1, 2, 3, 4, 5, 6, 300}));
  CHECK(write(kMegatron, 331) == Bytes(std::vector<uint16_t>{1, 2, 3, 4, 5, 6, 300}));
  CHECK(internal::ReadFile(path.substr(0, path.size() - 3) + "idx", 1 << 20) == IndexBytes(8, 2));
}

TEST_CASE("a token file of 10 GB is sampled to its end, and shuffled without a list") {
  constexpr int64_t kTokens = 5'000'000'000;
  const auto open = [](uint16_t last) {
    const std::string path = testing::ScratchFolder() / "sparse.bin";
    internal::AtomicFile file(path);
    file.Append(LlmcBytes<uint16_t>({}));
    file.WriteAt(1024 + 2 * (kTokens - 1), Bytes(std::vector{last}));
    file.Commit();
    return OpenRows({path}, {.sequence = 1, .shuffle_seed = 1});
  };
  const DataSet data = open(1);
  CHECK(data.rows() == kTokens - 1);
  CHECK(data.Row(3 * kTokens).inputs == Ids{0});
  CHECK(data.checksum() != open(2).checksum());
}

TEST_CASE("each shuffled pass has every row once, in an order of its own") {
  const int64_t rows = GENERATE(8, 65'537, 100'000);
  const internal::RowOrder order(rows, 5, /*in_memory=*/false);
  Ids passes[2], all(rows);
  std::iota(all.begin(), all.end(), 0);
  for (int64_t row = 0; row < 2 * rows; ++row) passes[row / rows].push_back(order.PlaceOf(row));
  CHECK(order.PlaceOf(3) == passes[0][3]);
  CHECK((passes[0] != passes[1]));
  for (Ids& pass : passes) {
    // A well mixed pass takes half of its first tenth from the first half of the rows.
    const auto low = std::count_if(pass.begin(), pass.begin() + rows / 10,
                                   [&](int64_t place) { return place < rows / 2; });
    CHECK(std::abs(low - rows / 20) <= rows / 200);
    std::ranges::sort(pass);
    CHECK((pass == all));
  }
}

TEST_CASE("a text that is tokenized in pieces has the tokens of the whole") {
  const std::string form = GENERATE("gemma_form", "llama2_form", "llama3_form", "mistral_form",
                                    "other_options", "qwen_form", "stripping_form");
  const Tokenizer tokenizer =
      Tokenizer::Load("tests/models/tokenizer/answers/" + form + ".tokenizer.json");
  const std::string prose = internal::ReadText("tests/data/training_text/text.txt", 1 << 20);
  const std::string text = prose + "\n\n\n  <s> 12345  日本語。\n日本語 </s>\n" +
                           std::string(900, 'a') + std::string(700, ' ') + prose + "é";
  const internal::TextFile file(FileWith("a.txt", text));
  for (const size_t piece_bytes : {1, 37, 500}) {
    Ids ids;
    int pieces = 0;
    const auto take = [&](std::span<const int64_t> piece) {
      ids.insert(ids.end(), piece.begin(), piece.end());
      ++pieces;
    };
    internal::TokenizeText(file, false, tokenizer, {}, take, piece_bytes);
    CAPTURE(form, piece_bytes);
    CHECK(pieces > 3);
    CHECK((ids == tokenizer.Encode(text)));
  }
}

TEST_CASE("a rank reads only its own rows, also when it reads ahead") {
  // The rows of rank 1 have tokens that are refused. No sample of the file sees them.
  std::vector<uint16_t> tokens(100'000, 1);
  constexpr int64_t kFirst = 2000;
  for (int row = kFirst + 1; row < kFirst + 8; row += 2) tokens[row * 2 + 1] = 999;
  const std::string path = FileWith("a.bin", LlmcBytes(tokens));
  const DataSet data = OpenRows({path}, {2});
  CHECK_NOTHROW(Launch({.ranks = 2}, [&](World& world) {
    const auto batch = [&](int step) {
      return BatchRows(world, DeviceMesh({{"dp", 2}}), kFirst + 2 * step, 2);
    };
    DataReader reader(data);
    if (world.rank() == 1) return ExpectError([&] { reader.Inputs(batch(0)); }, {"is 999"});
    const auto read = [&](int step) {
      return reader.Targets(batch(step)).local().ToVector<int64_t>();
    };
    testing::Expect(read(0) == Ids{1, 1} && read(1) == Ids{1, 1} && read(2) == Ids{1, 1});
  }));
}

}  // namespace
}  // namespace weft
