#include "weft/dtensor/parallel/parallelize.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/autograd/rerun.h"
#include "weft/dtensor/reshard.h"

namespace weft {
namespace {

bool Matches(std::string_view pattern, std::string_view path) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == path;
  if (!path.starts_with(pattern.substr(0, star))) return false;
  for (size_t end = star;; ++end) {
    if (Matches(pattern.substr(star + 1), path.substr(end))) return true;
    if (end == path.size() || path[end] == '.') return false;
  }
}

// A module that `root` holds but did not name, such as a pipeline stage's layer, keeps its path.
std::string_view PathFrom(const nn::Module& root, const nn::Module& module) {
  const std::string_view path = module.path();
  if (&module == &root) return "";
  return path.starts_with(root.path() + ".") ? path.substr(root.path().size() + 1) : path;
}

[[noreturn]] void FailUnmatched(nn::Module& root, std::string_view pattern) {
  constexpr size_t kShown = 12;
  const std::vector<nn::Module*> modules = root.Modules();
  std::string known;
  for (size_t i = 0; i < std::min(modules.size(), kShown); ++i) {
    known += fmt::format("{}{:?}", i == 0 ? "" : ", ", PathFrom(root, *modules[i]));
  }
  Fail("parallelize: the pattern {:?} matches no module; the paths are {}{}", pattern, known,
       modules.size() > kShown ? ", ..." : "");
}

void GatherAgainInBackward(const DTensor& shards, const DTensor& whole) {
  internal::RerunInBackward({&shards, 1}, {&whole, 1},
                            [spec = whole.spec()](const std::vector<DTensor>& inputs) {
                              return std::vector{internal::Reshard(inputs[0], spec)};
                            });
}

}  // namespace

// The nodes are held weakly, so that nothing keeps a finished step's graph alive.
struct ParallelAxis::State {
  std::string name;
  std::weak_ptr<internal::Node> source, pinned;
  int source_output = 0;
};

ParallelAxis::ParallelAxis(std::string name) : state_(std::make_shared<State>(std::move(name))) {}

const std::string& ParallelAxis::name() const { return state_->name; }

DTensor ParallelAxis::Pin(const DTensor& tensor, const Placement& placement) const {
  const std::optional<int> axis = tensor.mesh().FindAxis(name());
  if (!axis) return tensor;
  const Placement& present = tensor.spec().placement(*axis);
  if (present.is_replicate()) {
    const DTensor pinned = internal::PinGrad(tensor, *axis, Replicate());
    return placement.is_replicate() ? pinned : pinned.Redistribute(name(), placement);
  }
  // The gradient of a Shard or a Partial can only have one layout.
  const bool there = present.is_shard() && placement.is_shard()
                         ? present.dim() == NormalizeDim(placement.dim(), tensor.ndim(), "layout")
                         : present == placement;
  return there ? tensor : tensor.Redistribute(name(), placement);
}

DTensor ParallelAxis::PinInput(const DTensor& tensor, const Placement& placement) const {
  const std::optional<int> axis = tensor.mesh().FindAxis(name());
  if (!axis || !placement.is_replicate() || !internal::NeedsRecording({&tensor, 1})) {
    return Pin(tensor, placement);
  }
  const internal::Edge& edge = internal::StateOf(tensor).edge;
  const std::shared_ptr<internal::Node> last = state_->pinned.lock();
  if (last != nullptr && !last->has_run) {
    if (edge.node == last) return tensor;
    if (edge.node == state_->source.lock() && edge.output == state_->source_output &&
        tensor.spec() == last->outputs[0]) {
      last->reusable = true;  // Those who share it may belong to different losses.
      DTensor shared = tensor.Detach();
      internal::StateOf(shared).edge = {last};
      return shared;
    }
  }
  DTensor pinned = Pin(tensor, placement);
  if (tensor.spec().placement(*axis).is_shard()) GatherAgainInBackward(tensor, pinned);
  state_->source = edge.node;
  state_->source_output = edge.output;
  state_->pinned = internal::StateOf(pinned).edge.node;
  return pinned;
}

void Parallelize(nn::Module& module, std::string_view axis, const ParallelPlan& plan) {
  const std::vector<nn::Module*> modules = module.Modules();
  std::vector<std::pair<nn::Module*, const ParallelStyle*>> work;
  for (const auto& [pattern, style] : plan) {
    if (style == nullptr) Fail("parallelize: the pattern {:?} has no style", pattern);
    const size_t before = work.size();
    for (nn::Module* candidate : modules) {
      if (candidate == &module ? !pattern.empty()
                               : !Matches(pattern, PathFrom(module, *candidate))) {
        continue;
      }
      candidate->mesh().Axis(axis);
      work.emplace_back(candidate, &style);
    }
    if (work.size() == before) FailUnmatched(module, pattern);
  }
  const ParallelAxis shared{std::string(axis)};
  for (const auto& [target, style] : work) (*style)(*target, shared);
}

void Parallelize(nn::Module& module, const DeviceMesh& slice, const ParallelPlan& plan) {
  if (slice.ndim() != 1) {
    Fail("parallelize: it takes one axis, but {} has {}; slice it, or flatten it and bind to that",
         slice, slice.ndim());
  }
  const std::string& name = slice.axes()[0].name;
  const DeviceMesh& mesh = module.mesh();
  // A rank of another pipeline stage passes its own slice, which need only be as long.
  const int first = slice.ranks()[0];
  const bool fits = mesh.size(mesh.Axis(name)) == slice.size() &&
                    (mesh.Contains(first) ? mesh.Slice({name}, first) == slice
                                          : !mesh.Contains(module.world().rank()));
  if (!fits) Fail("parallelize: {} is not a slice of the module's mesh, {}", slice, mesh);
  Parallelize(module, name, plan);
}

}  // namespace weft
