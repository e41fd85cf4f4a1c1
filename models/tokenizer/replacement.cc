#include "weft/models/tokenizer/replacement.h"

#include <fmt/format.h>

#include <algorithm>

#include "weft/models/tokenizer/options.h"

namespace weft::internal {

Replacement::Replacement(const Json& step, size_t& growth)
    : pattern_(Pattern::Read(step["pattern"])), content_(step["content"].AsString()) {
  const size_t shortest_match = step["pattern"].Get<std::string>("String", ".").size();
  growth *= std::max<size_t>(1, (content_.size() + shortest_match - 1) / shortest_match);
  if (growth > kMaxGrowth) {
    step["content"].Refuse(fmt::format(
        "can make a text {} times as long, and the limit is {} times", growth, kMaxGrowth));
  }
}

size_t Replacement::Append(std::string_view text, Pattern::Matcher& matcher, std::string& out,
                           size_t head) const {
  size_t new_head = 0;
  for (size_t at = 0; at < text.size();) {
    const auto [begin, end] = matcher.Find(pattern_, text, at);
    out += text.substr(at, begin - at);
    if (at < head) new_head += std::min(begin, head) - at;
    if (begin == end) break;
    out += content_;
    if (end <= head) new_head += content_.size();
    at = end;
  }
  return new_head;
}

}  // namespace weft::internal
