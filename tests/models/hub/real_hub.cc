#include "weft/tests/models/hub/real_hub.h"

#include "weft/base/error.h"
#include "weft/models/hub/model_files.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

template <typename Fetch>
std::string OrSkip(const std::string& model, Fetch fetch) {
  try {
    ModelFiles files(model);
    return fetch(files);
  } catch (const Error& error) {
    SkipUnlessRequired("WEFT_REQUIRE_HUB", error.what());
    throw;
  }
}

}  // namespace

std::string HubFileOrSkip(const std::string& model, const std::string& file) {
  return OrSkip(model, [&](ModelFiles& files) { return files.Get(file); });
}

std::string HubModelOrSkip(const std::string& model) {
  return OrSkip(model, [](ModelFiles& files) {
    files.Get("config.json");
    files.Get("tokenizer.json");
    return files.WeightsFolder();
  });
}

}  // namespace weft::testing
