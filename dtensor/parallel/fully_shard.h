#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/dtensor/nn/module.h"
#include "weft/dtensor/parallel/shard_level.h"

namespace weft {

struct FullyShardOptions {
  // The modules below the root whose parameters are gathered together, in the order in which the
  // root calls them. By default they are its children, with each plain Sequential, ModuleList and
  // ModuleDict replaced by its layers. Tied parameters, and those outside every block, are gathered
  // around the root's own call.
  std::vector<nn::Module*> blocks;
  // If set, parameters travel and compute in this dtype, and the float inputs of their modules are
  // cast to it. The stored parameters and their gradients keep their own.
  std::optional<DType> compute_dtype;
  ShardLevel level = ShardLevel::kParameters;
  // Keeps each gathered parameter until it is next written, as the two lower levels always do.
  bool keep_gathered = false;
};

// Splits the parameters of `root`, which must be bound, over `axis`, inside any other split,
// whether that comes before or after. Split the batch over `axis` too. A parameter that `axis`
// splits already, as it does an expert's, stays as it is and is never gathered over that axis.
//
// By default, a block's parameters are gathered while the block before it runs, freed after its
// forward pass, and gathered once more for backward. Every backward pass reduce-scatters a block's
// gradients while it works on the next. Each of these moves is one collective for the whole block,
// except that a shard of over 512 KiB travels alone, which saves copying it. Gradients stay Partial
// on other axes, until a DataParallel, a Pipeline or the optimizer reduces them.
void FullyShard(nn::Module& root, std::string_view axis, const FullyShardOptions& options = {});
// These forms split over several axes, the first outermost. Each move is still one collective.
void FullyShard(nn::Module& root, const std::vector<std::string>& axes,
                const FullyShardOptions& options = {});
inline void FullyShard(nn::Module& root, std::initializer_list<std::string> axes,
                       const FullyShardOptions& options = {}) {
  FullyShard(root, std::vector(axes), options);
}

// Gathers now those of the parameters that are kept for a whole step, unless they are whole
// already. Otherwise each block gathers its own when it is first called. Collective.
void GatherKeptParameters(nn::Module& root);

// Makes `root` compute in `dtype`, from copies of its parameters that last for one block. Float
// inputs are cast too. The parameters and their gradients keep their own dtype. If a module below
// the root is given a dtype of its own, that one counts there.
void MixedPrecision(nn::Module& root, DType dtype, const std::vector<nn::Module*>& blocks = {});

}  // namespace weft
