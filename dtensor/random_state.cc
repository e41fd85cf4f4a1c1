#include "weft/dtensor/random_state.h"

#include "weft/base/error.h"

namespace weft::internal {
namespace {

// Folds `value` into `state` with SplitMix64's finaliser. Checkpoints rely on these bits: a resumed
// run must draw what the first would have.
uint64_t Fold(uint64_t state, uint64_t value) {
  uint64_t bits = (state ^ value) + 0x9e3779b97f4a7c15U + (state << 6);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

// Keep the two kinds of draw apart.
constexpr uint64_t kNamed = 1, kCounted = 2;

// Whether a row's elements lie together, as they do after any reshape. A dim that is as long as the
// batch but does not come first, as in [positions, batch, width], shows that they do not.
bool HoldsRowsInOrder(const Shape& shape, int64_t rows) {
  int64_t leading = 1;
  for (int dim = 0; dim < shape.size() && leading % rows != 0; ++dim) {
    if (shape[dim] == rows && leading > 1) return false;
    leading *= shape[dim];
  }
  return leading % rows == 0;
}

}  // namespace

kernels::RandomPlace RandomDraw::PlaceAt(const Shape& shape, const Dims& offset) const {
  kernels::RandomPlace place = {key, first, ContiguousStrides(shape)};
  for (int dim = 0; dim < shape.size(); ++dim) place.first += offset[dim] * place.strides[dim];
  return place;
}

uint64_t StableHash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325U;  // FNV-1a.
  for (char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3U;
  return hash;
}

RandomDraw NamedDraw(uint64_t seed, uint64_t name_key) {
  return {Fold(Fold(Fold(0, kNamed), seed), name_key)};
}

uint64_t RandomState::NextKey(uint64_t seed) {
  const uint64_t step = Fold(Fold(Fold(0, kCounted), seed), position.step);
  return Fold(Fold(step, path), draws_by_path[path]++);
}

int64_t RandomState::FirstElement(std::string_view op, const Shape& shape) const {
  const auto [step, first_row, rows] = position;
  if (first_row == 0 || shape.empty()) return 0;
  if (rows == 0) return first_row * shape.Without(0).product();
  if (!HoldsRowsInOrder(shape, rows)) {
    Fail(
        "{}: a microbatch of {} rows cannot take its share of the whole batch's random numbers for "
        "shape {}: draw a tensor that has the rows in its leading dims, and transpose that",
        op, rows, shape);
  }
  return first_row * (shape.product() / rows);
}

}  // namespace weft::internal
