#pragma once

#include <cstdint>
#include <string_view>

#include "weft/comm/world.h"
#include "weft/dtensor/plan/plan_cache.h"

// Settings of one rank that ops obey.
namespace weft {

namespace internal {

// Sets a variable until the end of the scope.
template <typename T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ScopedValue(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = std::move(previous_); }

 private:
  T& variable_;
  T previous_;
};

}  // namespace internal

// While it lives, ops record nothing for Backward.
class NoGradScope {
 public:
  explicit NoGradScope(World& world);

 private:
  internal::ScopedValue<bool> setting_;
};

// While it lives, an op or gradient that would reshard with traffic throws and shows the plan.
// Redistribute, reading a value, and ops that exchange row statistics or move boxes still work.
class StrictScope {
 public:
  explicit StrictScope(World& world, bool strict = true);

 private:
  internal::ScopedValue<bool> setting_;
};

// While it lives, sums over ranks travel and are added in `dtype`, which is f32 or bf16. The
// default is f32, also for bf16 tensors. With bf16, those tensors and all f32 gradients of
// parameters are summed as bf16, which halves their traffic and rounds at each hop. All ranks must
// open it alike.
class ReduceDTypeScope {
 public:
  ReduceDTypeScope(World& world, DType dtype);

 private:
  internal::ScopedValue<bool> setting_;
};

// A random draw depends on the world's seed, the position, the innermost RandomScope's path, and
// how many draws that path has made since the position was set. Nothing else: not the mesh.
struct RandomPosition {
  int64_t step = 0;
  // Where a microbatch starts in the whole batch, so that it draws its rows' share of what the
  // whole batch would.
  int64_t first_row = 0;
  // How many rows it has. A drawn tensor may then be any reshape of one whose dim 0 counts them.
  // With 0, its dim 0 must count them.
  int64_t rows = 0;
};
void SetRandomPosition(World& world, const RandomPosition& position);
RandomPosition GetRandomPosition(World& world);

// Names the draws made while it lives. Modules open one with their path.
class RandomScope {
 public:
  RandomScope(World& world, std::string_view path);

 private:
  internal::ScopedValue<uint64_t> setting_;
};

PlanCacheStats GetPlanCacheStats(World& world);

}  // namespace weft
