#include "weft/models/families/family.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft::internal {

Family Gpt2Family();
Family LlamaFamily();

std::span<const Family> Families() {
  static const std::vector<Family> kFamilies = {Gpt2Family(), LlamaFamily()};
  return kFamilies;
}

const Family* FindFamily(std::string_view model_type) {
  const auto found = std::ranges::find(Families(), model_type, &Family::model_type);
  return found == Families().end() ? nullptr : &*found;
}

const Family& FamilyOf(const ModelConfig& config) {
  const Family* family = FindFamily(config.family);
  if (family == nullptr) Fail("weft has no model family {:?}", config.family);
  return *family;
}

}  // namespace weft::internal
