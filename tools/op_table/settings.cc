#include "weft/tools/op_table/settings.h"

#include <absl/log/absl_check.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/tools/numbers/parse_number.h"

namespace weft::op_table {
namespace {

// What comes before and after the first '='.
std::pair<std::string_view, std::optional<std::string>> SplitAtEquals(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == text.npos) return {text, std::nullopt};
  return {absl::StripAsciiWhitespace(text.substr(0, equals)),
          std::string(absl::StripAsciiWhitespace(text.substr(equals + 1)))};
}

}  // namespace

Settings::Settings(std::string_view op, std::string_view keys,
                   const std::vector<std::string>& given)
    : op_(op) {
  for (std::string_view key : absl::StrSplit(keys, ' ', absl::SkipEmpty())) {
    auto [names, fallback] = SplitAtEquals(key);
    entries_.push_back({absl::StrSplit(names, '|'), std::move(fallback)});
  }
  for (const std::string& setting : given) {
    auto [key, value] = SplitAtEquals(setting);
    if (!value || value->empty()) Fail("{}: --set {:?} is not KEY=VALUE", op, setting);
    const std::string name = absl::AsciiStrToLower(key);
    const auto entry = std::ranges::find_if(entries_, [&](const Entry& candidate) {
      return std::ranges::count(candidate.spellings, name) > 0;
    });
    if (entry == entries_.end()) {
      Fail("{} has no key {:?}; it takes {}", op, key, keys.empty() ? "none" : PlainKeys(keys));
    }
    if (std::exchange(entry->given, true)) Fail("{}: {} is set twice", op, entry->spellings[0]);
    entry->value = std::move(value);
  }
  for (const Entry& entry : entries_) {
    if (!entry.value) Fail("{} needs a value for {}", op, entry.spellings[0]);
  }
}

const std::string& Settings::Text(std::string_view key) const {
  const auto entry = std::ranges::find_if(
      entries_, [&](const Entry& candidate) { return candidate.spellings[0] == key; });
  ABSL_CHECK(entry != entries_.end()) << op_ << " does not declare " << key;
  return *entry->value;  // NOLINT(bugprone-unchecked-optional-access): the constructor checked.
}

void Settings::Refuse(std::string_view key, std::string_view wanted) const {
  Fail("{}: --set {} must be {}, not {:?}", op_, key, wanted, Text(key));
}

bool Settings::Has(std::string_view key) const {
  return !absl::EqualsIgnoreCase(Text(key), "none") && !absl::EqualsIgnoreCase(Text(key), "null");
}

bool Settings::Flag(std::string_view key) const {
  bool flag = false;
  if (!absl::SimpleAtob(Text(key), &flag)) Refuse(key, "True or False");
  return flag;
}

Scalar Settings::Number(std::string_view key) const {
  const std::string& text = Text(key);
  if (absl::EqualsIgnoreCase(text, "true") || absl::EqualsIgnoreCase(text, "false")) {
    return Flag(key);
  }
  if (text.find_first_not_of("+-0123456789") == text.npos) return Integer(key);
  return Real(key);
}

double Settings::Real(std::string_view key) const {
  const std::optional<double> real = internal::ParseNumber<double>(Text(key));
  if (!real) Refuse(key, "a number");
  return *real;
}

int64_t Settings::Integer(std::string_view key) const {
  const auto integer = internal::ParseNumber<int64_t>(internal::StripBrackets(Text(key)));
  if (!integer) Refuse(key, "an integer of at most 64 bits");
  return *integer;
}

int Settings::Dim(std::string_view key) const {
  const int64_t dim = Integer(key);
  if (!std::in_range<int>(dim)) Refuse(key, "a dim");
  return static_cast<int>(dim);
}

std::optional<int> Settings::OptionalDim() const {
  return Has("dim") ? std::optional(Dim()) : std::nullopt;
}

std::vector<int64_t> Settings::Integers(std::string_view key) const {
  std::vector<int64_t> values;
  std::string_view list = internal::StripBrackets(Text(key));
  if (!Has(key) || list.empty() || absl::EqualsIgnoreCase(list, "scalar")) return values;
  absl::ConsumeSuffix(&list, ",");
  // "0x1" is no list of dims, and "1,000" is no list at all: they are numbers in other notations.
  const absl::ByAnyChar separators(key.starts_with("dim") ? "," : ",xX");
  for (const std::string_view item : absl::StrSplit(list, separators)) {
    const std::optional<int64_t> value = internal::ParseNumber<int64_t>(item);
    const bool padded = !values.empty() && item.size() > 1 && item[0] == '0' && item[1] != ' ';
    if (!value || padded) Refuse(key, "a list of integers");
    values.push_back(*value);
  }
  return values;
}

Dims Settings::DimList(std::string_view key) const {
  const std::vector<int64_t> values = Integers(key);
  if (values.size() > kMaxDims) Refuse(key, fmt::format("at most {} integers", kMaxDims));
  return Dims(values);
}

std::string PlainKeys(std::string_view keys) {
  std::string plain;
  for (std::string_view key : absl::StrSplit(keys, ' ', absl::SkipEmpty())) {
    const auto [names, fallback] = SplitAtEquals(key);
    if (!plain.empty()) plain += ' ';
    plain += names.substr(0, names.find('|'));
    if (fallback) plain += fmt::format("={}", *fallback);
  }
  return plain;
}

}  // namespace weft::op_table
