#include "weft/models/training/training_text.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"

namespace weft::internal {
namespace {

using namespace std::string_view_literals;

// How files begin that hold text in another form.
constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
    {"\x1F\x8B", "a gzip file"},     {"\x28\xB5\x2F\xFD", "a zstd file"},
    {"\xFD\x37zXZ", "an xz file"},   {"BZh91AY&SY", "a bzip2 file"},
    {"PK\x03\x04", "a zip archive"}, {"PAR1\x15", "a Parquet file"},
    {"ARROW1\0"sv, "an Arrow file"}, {"%PDF-", "a PDF file"}};

void CheckNotBinary(std::string_view bytes, const std::string& path) {
  for (const auto& [signature, kind] : kSignatures) {
    if (!bytes.starts_with(signature)) continue;
    Fail("{} is {}, and --data takes plain text: unpack it, or save its text as UTF-8", path, kind);
  }
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  constexpr size_t kSampleBytes = 8 << 10;
  if (const size_t zero = bytes.substr(0, kSampleBytes).find('\0');
      !utf16 && zero != std::string_view::npos) {
    Fail(
        "{} is binary, or UTF-16 with no byte order mark: it has a zero byte at offset {}. --data "
        "takes plain text: unpack it, or save its text as UTF-8",
        path, zero);
  }
}

// Whether it is a JSON object or list that begins with one of `openers`.
bool IsJson(std::string_view text, std::string_view openers) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty() || std::ssize(text) > kMaxJsonBytes ||
      openers.find(text.front()) == std::string_view::npos) {
    return false;
  }
  try {
    Json::Parse(std::string(text), "the text");
    return true;
  } catch (const Error&) {
    return false;
  }
}

[[noreturn]] void FailJson(const std::string& path) {
  Fail(
      "{0} is JSON, and --data takes plain text: the model would learn the keys and quotes. Write "
      "the documents to a text file, as `jq -r .text {0} > corpus.txt` does. To learn the JSON "
      "itself, give the file a name that ends in .txt",
      path);
}

std::string ReadPlainText(const std::string& path) {
  const std::string name = absl::AsciiStrToLower(path);
  for (const char* ending : {".jsonl", ".json", ".ndjson", ".jsonlines"}) {
    if (name.ends_with(ending) && IsFile(path)) FailJson(path);
  }
  std::string bytes = ReadFile(path, TrainingText::kMaxBytes);
  CheckNotBinary(bytes, path);
  std::string text = DecodeText(std::move(bytes), path);
  // The name of a pipe says nothing of what it carries.
  const std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  if (!name.ends_with(".txt") &&
      (IsJson(rest.substr(0, rest.find('\n')), "{") || IsJson(rest, "{["))) {
    FailJson(path);
  }
  return text;
}

}  // namespace

TrainingText TrainingText::Load(const std::string& path, const Tokenizer& tokenizer,
                                int64_t vocabulary) {
  TrainingText text{path, tokenizer.Encode(ReadPlainText(path))};
  const std::vector<int64_t>& tokens = text.tokens;
  const auto beyond = std::ranges::find_if(tokens, [&](int64_t id) { return id >= vocabulary; });
  if (beyond != tokens.end()) {
    Fail("the tokenizer turns {} into the token {}, but the model's vocabulary has only {}", path,
         *beyond, vocabulary);
  }
  text.checksum = static_cast<uint32_t>(absl::ComputeCrc32c(
      {reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(int64_t)}));
  return text;
}

void TrainingText::CheckLength(int64_t batch, int64_t sequence) const {
  if (const int64_t needed = batch * sequence + 1; std::ssize(tokens) < needed) {
    Fail("{} is too short: it has {} tokens, and one batch of {} rows of {} needs {}", path,
         tokens.size(), batch, sequence, needed);
  }
}

int64_t TrainingText::TokensReadAs(int64_t sequence, int64_t tokens_read,
                                   int64_t earlier_sequence) const {
  const auto pass_length = [&](int64_t row) {
    return std::max<int64_t>(1, (std::ssize(tokens) - 1) / row) * row;
  };
  const int64_t earlier_pass = pass_length(earlier_sequence), pass = pass_length(sequence);
  const int64_t next_row = (tokens_read % earlier_pass + sequence - 1) / sequence;
  return tokens_read / earlier_pass * pass + std::min(next_row * sequence, pass);
}

TextRows::TextRows(std::span<const int64_t> tokens, int64_t sequence,
                   std::optional<uint64_t> shuffle_seed)
    : tokens_(tokens),
      sequence_(sequence),
      rows_((std::ssize(tokens) - 1) / sequence),
      seed_(shuffle_seed) {
  if (rows_ < 1) Fail("{} tokens do not fill a row of {}", tokens.size(), sequence);
}

std::span<const int64_t> TextRows::Row(int64_t row) {
  int64_t place = row % rows_;
  if (seed_) {
    if (row / rows_ != shuffled_pass_) Shuffle(row / rows_);
    place = order_[place];
  }
  return tokens_.subspan(place * sequence_, sequence_ + 1);
}

// Not std::shuffle, whose result differs between standard libraries.
void TextRows::Shuffle(int64_t pass) {
  std::seed_seq seeds{*seed_, *seed_ >> 32, static_cast<uint64_t>(pass)};
  std::mt19937_64 random(seeds);
  order_.resize(rows_);
  std::iota(order_.begin(), order_.end(), 0);
  for (size_t left = order_.size(); left > 1; --left) {
    std::swap(order_[left - 1], order_[random() % left]);
  }
  shuffled_pass_ = pass;
}

}  // namespace weft::internal
