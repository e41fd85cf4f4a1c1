#pragma once

#include <cstdint>
#include <string>

namespace weft::internal {

struct MergeResult {
  int64_t tensors = 0, elements = 0, bytes = 0;
  // Whether the checkpoint had a config, so that the tensors got the names that transformers uses.
  bool is_model = false;
};

// Verifies a checkpoint, and writes its weights to `out` as one model.safetensors, beside its small
// files. Optimizer state is left out. Memory does not grow with the model. Unless `overwrite`, it
// replaces only files that are as an earlier merge wrote them.
MergeResult MergeCheckpoint(const std::string& checkpoint, const std::string& out, bool overwrite);

}  // namespace weft::internal
