#include "weft/models/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <map>
#include <queue>

#include "weft/base/error.h"
#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/unicode.h"

namespace weft::internal {
namespace {

// Up to this many bytes or tokens, scanning for the best pair is quicker than keeping a queue.
constexpr size_t kShortWord = 128;
constexpr size_t kRememberedWords = 1 << 17;

// Older files write "a b", newer ones ["a", "b"].
std::pair<std::string_view, std::string_view> PairIn(const Json& merge) {
  if (merge.is_array() && merge.size() == 2) return {merge[0].AsString(), merge[1].AsString()};
  if (!merge.is_string() || std::ranges::count(merge.AsString(), ' ') != 1) {
    merge.Refuse(fmt::format("must be a pair of tokens, not {}", merge.Describe()));
  }
  const std::string_view text = merge.AsString();
  return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
}

}  // namespace

// Merges a word of any length. Its tokens form a linked list, and the possible merges wait in one
// bucket per rank, so the work is a few passes in memory order and not a heap's random walk.
class Bpe::LongWord {
 public:
  LongWord(const Bpe& bpe, std::vector<int32_t>& tokens)
      : bpe_(bpe), tokens_(tokens), end_(static_cast<int32_t>(tokens.size())), links_(end_) {}

  void MergeAll() {
    for (int32_t at = 0; at < end_; ++at) links_[at] = {at - 1, at + 1};
    for (int32_t at = 0; at < end_; ++at) Offer(at);
    while (!buckets_.empty()) {
      auto bucket = buckets_.extract(buckets_.begin());
      current_rank_ = bucket.key();
      std::vector<int32_t>& places = bucket.mapped();
      if (!std::ranges::is_sorted(places)) std::ranges::stable_sort(places);
      for (const int32_t at : places) {
        Join(current_rank_, at);
        while (!urgent_.empty()) {
          const auto [rank, place] = urgent_.top();
          urgent_.pop();
          Join(rank, place);
        }
      }
    }
    std::erase(tokens_, kGone);
  }

 private:
  static constexpr int32_t kGone = -1;
  struct Links {
    int32_t previous, next;
  };
  using Candidate = std::pair<int32_t, int32_t>;  // Rank and place.

  Merge MergeAt(int32_t at) const {
    if (at < 0 || tokens_[at] == kGone || links_[at].next == end_) return {};
    return bpe_.MergeOf(tokens_[at], tokens_[links_[at].next]);
  }

  void Offer(int32_t at) {
    const int32_t rank = MergeAt(at).rank;
    if (rank <= current_rank_) {
      urgent_.emplace(rank, at);
    } else if (rank != kNever) {
      buckets_[rank].push_back(at);
    }
  }

  void Join(int32_t rank, int32_t at) {
    const Merge merge = MergeAt(at);
    if (merge.rank != rank) return;  // A neighbour has changed since it was offered.
    const int32_t right = links_[at].next;
    const int32_t next = links_[right].next;
    tokens_[at] = merge.id;
    tokens_[right] = kGone;
    links_[at].next = next;
    if (next != end_) links_[next].previous = at;
    Offer(links_[at].previous);
    Offer(at);
  }

  const Bpe& bpe_;
  std::vector<int32_t>& tokens_;
  int32_t end_;
  std::vector<Links> links_;
  std::map<int32_t, std::vector<int32_t>> buckets_;
  int32_t current_rank_ = -1;
  // A merge can make a pair that ranks before it, as in Llama 3's list. That pair goes first.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> urgent_;
};

Bpe::Bpe(const Json& model, const Vocabulary& vocabulary, bool byte_level)
    : byte_level_(byte_level),
      unknown_(model.Get<std::string>("unk_token", "")),
      unknown_id_(vocabulary.IdOf(unknown_)),
      fuse_unknown_(model.Get<bool>("fuse_unk", false)) {
  RequireOff(model, {"continuing_subword_prefix", "dropout", "end_of_word_suffix"});
  const bool byte_fallback = model.Get<bool>("byte_fallback", false);
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text(1, static_cast<char>(byte));
    byte_ids_[byte] = vocabulary.IdOf(byte_level ? SpellBytes(text) : text).value_or(-1);
    fallback_ids_[byte] = byte_fallback ? vocabulary.IdOf(FallbackToken(text[0])).value_or(-1) : -1;
  }
  ReadMerges(model["merges"], vocabulary);
  const bool ignore_merges = model.Get<bool>("ignore_merges", false);
  for (int32_t id = 0; id < vocabulary.size(); ++id) {
    const std::string_view spelling = vocabulary.SpellingOf(id);
    if (spelling.empty()) continue;
    if (!byte_level && FirstCharacter(spelling) == spelling) {
      character_ids_.emplace(FirstCodePoint(spelling), id);
    }
    if (!ignore_merges) continue;
    const std::string word = byte_level ? BytesSpelledBy(spelling) : std::string(spelling);
    if (!byte_level || SpellBytes(word) == spelling) whole_words_.emplace(word, id);
  }
}

void Bpe::ReadMerges(const Json& merges, const Vocabulary& vocabulary) {
  merges_.reserve(merges.size());
  int32_t rank = 0;
  for (const Json& merge : merges.items()) {
    if (merge.is_string() && merge.AsString().starts_with("#version")) continue;
    const auto id_of = [&](std::string_view token) {
      const std::optional<int32_t> id = vocabulary.IdOf(token);
      if (!id) merge.Refuse(fmt::format("needs {}, which is not in the vocabulary", Quoted(token)));
      return *id;
    };
    const auto [left, right] = PairIn(merge);
    const std::pair pair{id_of(left), id_of(right)};
    merges_[pair] = {rank++, id_of(std::string(left).append(right))};
  }
}

void Bpe::Spell(std::string_view word, std::vector<int32_t>& tokens) const {
  // As in the `tokenizers` library, an unknown token waits for the next known character, so byte
  // tokens overtake it.
  bool owes_unknown = false;
  for (std::string_view rest = word; !rest.empty();) {
    const std::string_view unit = byte_level_ ? rest.substr(0, 1) : FirstCharacter(rest);
    rest.remove_prefix(unit.size());
    int32_t id = -1;
    if (unit.size() == 1) {
      id = byte_ids_[static_cast<uint8_t>(unit[0])];
    } else if (const auto found = character_ids_.find(FirstCodePoint(unit));
               found != character_ids_.end()) {
      id = found->second;
    }
    if (id >= 0) {
      if (std::exchange(owes_unknown, false)) tokens.push_back(UnknownId(word));
      tokens.push_back(id);
    } else if (!SpellAsBytes(byte_level_ ? SpellBytes(unit) : unit, tokens) && !unknown_.empty()) {
      if (owes_unknown && !fuse_unknown_) tokens.push_back(UnknownId(word));
      owes_unknown = true;
    }
  }
  if (owes_unknown) tokens.push_back(UnknownId(word));
}

bool Bpe::SpellAsBytes(std::string_view character, std::vector<int32_t>& tokens) const {
  const auto id_of = [&](char byte) { return fallback_ids_[static_cast<uint8_t>(byte)]; };
  if (std::ranges::count(character, -1, id_of) > 0) return false;
  for (const char byte : character) tokens.push_back(id_of(byte));
  return true;
}

int32_t Bpe::UnknownId(std::string_view word) const {
  if (!unknown_id_) {
    Fail("cannot tokenize {}: it needs the unk_token {}, which is not in the vocabulary",
         Quoted(word), Quoted(unknown_));
  }
  return *unknown_id_;
}

Bpe::Merge Bpe::MergeOf(int32_t left, int32_t right) const {
  const auto found = merges_.find({left, right});
  return found == merges_.end() ? Merge() : found->second;
}

void Bpe::MergeShortWord(std::vector<int32_t>& tokens) const {
  if (tokens.size() < 2) return;
  int32_t ranks[kShortWord];  // ranks[i] and ids[i] are those of joining tokens i and i + 1.
  int32_t ids[kShortWord];
  const auto look_up = [&](size_t i) {
    const Merge merge = MergeOf(tokens[i], tokens[i + 1]);
    ranks[i] = merge.rank;
    ids[i] = merge.id;
  };
  for (size_t i = 0; i + 1 < tokens.size(); ++i) look_up(i);
  for (size_t pairs = tokens.size() - 1; pairs > 0; --pairs) {
    const size_t best = std::min_element(ranks, ranks + pairs) - ranks;
    if (ranks[best] == kNever) break;
    tokens[best + 1] = ids[best];
    tokens.erase(tokens.begin() + best);
    std::copy(ranks + best + 1, ranks + pairs, ranks + best);
    std::copy(ids + best + 1, ids + pairs, ids + best);
    if (best > 0) look_up(best - 1);
    if (best + 1 < pairs) look_up(best);
  }
}

void Bpe::Encoder::Append(std::string_view word) {
  if (word.size() > kShortWord) return Encode(word);
  if (const auto found = seen_.find(word); found != seen_.end()) {
    for (size_t i = found->second.first; i < found->second.second; ++i) ids_.push_back(ids_[i]);
    return;
  }
  const size_t begin = ids_.size();
  Encode(word);
  if (seen_.size() == kRememberedWords) seen_.clear();
  seen_.try_emplace(word, begin, ids_.size());
}

void Bpe::Encoder::Encode(std::string_view word) {
  if (const auto found = bpe_.whole_words_.find(word); found != bpe_.whole_words_.end()) {
    ids_.push_back(found->second);
    return;
  }
  if (word.size() >= kNever)
    Fail("cannot tokenize a word of {} bytes: the limit is 2 GiB", word.size());
  tokens_.clear();
  bpe_.Spell(word, tokens_);
  if (tokens_.size() <= kShortWord) {
    bpe_.MergeShortWord(tokens_);
  } else {
    LongWord(bpe_, tokens_).MergeAll();
  }
  ids_.insert(ids_.end(), tokens_.begin(), tokens_.end());
}

}  // namespace weft::internal
