#pragma once

#include <cstdint>
#include <string>

#include "weft/io/json.h"

namespace weft::internal {

// The options of a Metaspace step, which writes spaces as SentencePiece does: "▁the▁end".
struct Metaspace {
  // Which pieces get a marker in front, if they do not start with one.
  enum class Prepend : uint8_t { kAlways, kFirst, kNever };

  explicit Metaspace(const Json& step);

  std::string marker;  // One character.
  Prepend prepend = Prepend::kAlways;
  bool split = true;  // Whether each marker starts a word.
};

}  // namespace weft::internal
