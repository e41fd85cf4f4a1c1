#include "weft/models/families/family.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft::internal {

Family Gemma3Family();
Family Gpt2Family();
Family LlamaFamily();
Family MistralFamily();
Family MixtralFamily();
Family Qwen2Family();
Family Qwen3Family();
Family Qwen3MoeFamily();

std::span<const Family> Families() {
  static const std::vector<Family> kFamilies = {Gemma3Family(),  Gpt2Family(),    LlamaFamily(),
                                                MistralFamily(), MixtralFamily(), Qwen2Family(),
                                                Qwen3Family(),   Qwen3MoeFamily()};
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
