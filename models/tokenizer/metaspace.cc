#include "weft/models/tokenizer/metaspace.h"

#include "weft/models/tokenizer/options.h"

namespace weft::internal {

Metaspace::Metaspace(const Json& step)
    : marker(OneCharacter(step["replacement"])), split(step.Get<bool>("split", true)) {
  // Older files have add_prefix_space in place of prepend_scheme.
  const bool add_prefix_space = step.Get<bool>("add_prefix_space", true);
  const auto scheme =
      step.Get<std::string>("prepend_scheme", add_prefix_space ? "always" : "never");
  if (scheme == "never") {
    prepend = Prepend::kNever;
  } else if (!add_prefix_space) {
    step["prepend_scheme"].Refuse("must be \"never\", since add_prefix_space is false");
  } else if (scheme == "first") {
    prepend = Prepend::kFirst;
  } else if (scheme != "always") {
    Unsupported(step["prepend_scheme"]);
  }
}

}  // namespace weft::internal
