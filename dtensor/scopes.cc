#include "weft/dtensor/scopes.h"

#include "weft/base/error.h"
#include "weft/dtensor/context.h"

namespace weft {

using internal::Context;

NoGradScope::NoGradScope(World& world) : setting_(Context::Of(world).grad_enabled, false) {}

StrictScope::StrictScope(World& world, bool strict) : setting_(Context::Of(world).strict, strict) {}

ReduceDTypeScope::ReduceDTypeScope(World& world, DType dtype)
    : setting_(internal::Context::Of(world).narrow_sums, dtype == DType::kBF16 && !world.exact()) {
  if (dtype != DType::kF32 && dtype != DType::kBF16) {
    Fail("sums travel as f32 or bf16, not as {}", dtype);
  }
}

void SetRandomPosition(World& world, const RandomPosition& position) {
  if (position.first_row < 0 || position.rows < 0) {
    Fail("a microbatch cannot have {} rows from row {} on", position.rows, position.first_row);
  }
  internal::RandomState& random = Context::Of(world).random;
  random.position = position;
  random.draws_by_path.clear();
}

RandomPosition GetRandomPosition(World& world) { return Context::Of(world).random.position; }

RandomScope::RandomScope(World& world, std::string_view path)
    : setting_(Context::Of(world).random.path, internal::StableHash(path)) {}

PlanCacheStats GetPlanCacheStats(World& world) { return Context::Of(world).plans.stats(); }

}  // namespace weft
