#include "weft/dtensor/autograd/backward_pass.h"

#include <absl/container/node_hash_map.h>

#include <algorithm>
#include <memory>
#include <queue>
#include <tuple>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/gradient_layout.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/kernels/trace.h"

namespace weft::internal {

class BackwardPass::State final : GradientSums {
 public:
  State(std::span<const DTensor> roots, std::span<const DTensor> grads) {
    for (size_t i = 0; i < roots.size(); ++i) {
      if (!roots[i].requires_grad() || !grads[i].defined()) continue;
      context_ = &Context::Of(roots[i]);
      const Edge& edge = StateOf(roots[i]).edge;
      Discover(edge.node);
      Deliver(edge, grads[i], "backward");
    }
    std::sort(order_.begin(), order_.end(),
              [](const Task* a, const Task* b) { return a->node->sequence < b->node->sequence; });
  }

  void RunFor(std::span<const DTensor> leaves) {
    for (const DTensor& leaf : leaves) {
      const auto found = tasks_.find(StateOf(leaf).edge.node.get());
      if (found != tasks_.end()) found->second.active = true;
    }
    for (Task* task : order_) {
      for (const Task* input : task->inputs) task->active |= input != nullptr && input->active;
    }
    RunActive();
  }

  void Finish() {
    for (Task* task : order_) task->active = true;
    RunActive();
  }

 private:
  struct Task {
    std::shared_ptr<Node> node;  // Null once it is done.
    std::vector<Task*> inputs;   // Null where no gradient is needed, or it has been delivered.
    std::vector<DTensor> grads;
    int awaited = 0;  // Edges that have yet to bring it a gradient.
    bool active = false;
    bool hooks_ran = false;
    bool bypassed = false;  // Whether a gradient may have gone past it, into a leaf's sum.
  };

  struct RunsLater {
    bool operator()(const Task* a, const Task* b) const {
      return std::tuple(a->node->is_leaf(), a->node->sequence) <
             std::tuple(b->node->is_leaf(), b->node->sequence);
    }
  };

  void Discover(const std::shared_ptr<Node>& root) {
    size_t next = order_.size();
    TaskFor(root);
    for (; next < order_.size(); ++next) {
      Task& task = *order_[next];
      for (const Edge& edge : task.node->inputs) {
        task.inputs.push_back(edge.node != nullptr ? &TaskFor(edge.node) : nullptr);
        if (edge.node != nullptr) ++task.inputs.back()->awaited;
      }
    }
  }

  Task& TaskFor(const std::shared_ptr<Node>& node) {
    const auto [at, is_new] = tasks_.try_emplace(node.get());
    if (is_new) {
      if (!node->is_leaf() && node->backward == nullptr) {
        Fail("backward: an earlier Backward ran through this {} and freed it; compute it again",
             node->name);
      }
      at->second.node = node;
      at->second.grads.resize(node->outputs.size());
      order_.push_back(&at->second);
    }
    return at->second;
  }

  // In exact mode a gradient passes over the nodes that only moved its tensor.
  void DeliverToOrigin(const Edge& edge, const DTensor& grad, std::string_view source) {
    CheckGrad(grad, edge.node->outputs[edge.output], source);
    std::pair<Node*, int> at = {edge.node.get(), edge.output};
    for (; !at.first->origins.empty() && at.first->hooks.empty();
         at = at.first->origins[at.second]) {
      tasks_.at(at.first).bypassed = at.first->reusable;
    }
    const auto& [node, output] = at;
    if (context_->gradient_bins != nullptr && context_->gradient_bins->Take(*node, grad)) return;
    const Spec& spec = node->outputs[output];
    AccumulateGrad(tasks_.at(node).grads[output],
                   exact::Conform(CastShard(grad, spec.dtype()), spec));
  }

  void Deliver(const Edge& edge, const DTensor& grad, std::string_view source) {
    if (context_->is_exact()) return DeliverToOrigin(edge, grad, source);
    AccumulateGrad(tasks_.at(edge.node.get()).grads[edge.output],
                   ConformGrad(grad, edge.node->outputs[edge.output], source));
  }

  void RunActive() {
    if (context_ == nullptr) return;
    const ScopedValue<bool> no_grad(context_->grad_enabled, false);
    const ScopedValue<bool> in_backward(context_->in_backward, true);
    const ScopedValue<GradientSums*> sums(context_->gradient_sums,
                                          context_->is_exact() ? nullptr : this);
    for (Task* task : order_) {
      if (task->active && task->node != nullptr && task->awaited == 0) ready_.push(task);
    }
    // Nodes of one module that run in a row share a span. A leaf joins the node before it.
    std::unique_ptr<TraceSpan> span;
    int module = 0;
    while (!ready_.empty()) {
      Task& task = *ready_.top();
      ready_.pop();
      if (!task.node->is_leaf() && task.node->module != module) {
        module = task.node->module;
        span.reset();
        Tracer* const tracer = context_->world().tracer();
        if (module != 0)
          span = std::make_unique<TraceSpan>(tracer, tracer->text(module), /*is_module=*/true);
      }
      RunHooks(task);
      if (task.node->is_leaf()) {
        RunLeaf(task);
      } else {
        RunNode(task);
      }
    }
  }

  static void RunHooks(Task& task) {
    if (std::exchange(task.hooks_ran, true)) return;
    // Hooks that these add wait for the next pass.
    auto next = task.node->hooks.begin();
    for (size_t left = task.node->hooks.size(); left > 0; --left) {
      const Node::Hook& hook = *next++;
      DTensor& grad = task.grads[hook.output];
      if (!grad.defined()) continue;
      if (const DTensor replacement = hook.call(grad.Detach()); replacement.defined()) {
        grad = ConformGrad(replacement, task.node->outputs[hook.output], "a hook");
      }
    }
  }

  static void RunLeaf(Task& task) {
    const std::shared_ptr<Node> node = std::move(task.node);
    if ((!task.grads[0].defined() && !task.bypassed) || node->frozen) return;
    if (task.grads[0].defined()) AccumulateGrad(node->grad, std::move(task.grads[0]));
    if (node->on_accumulated) node->on_accumulated();
  }

  DTensor* Find(int input) override {
    Task& next = *running_->inputs[input];
    const int output = running_->node->inputs[input].output;
    if (next.grads[output].defined()) return &next.grads[output];
    const auto& behind = next.node->leaves_behind;
    const Node* const leaf = next.node->is_leaf() ? next.node.get()
                             : behind.empty()     ? nullptr
                                                  : behind[output].get();
    const auto found = tasks_.find(leaf);
    if (found == tasks_.end() || !found->second.active || leaf->frozen || !leaf->grad.defined() ||
        !leaf->hooks.empty() || !next.node->hooks.empty()) {
      return nullptr;
    }
    next.bypassed = found->second.bypassed = true;
    return &found->second.node->grad;
  }

  bool AddToSum(const Task& task) {
    const Task* const input = task.inputs[0];
    if (task.node->add_to_sum == nullptr || input == nullptr || !input->active) return false;
    DTensor* const sum = Find(0);
    return sum != nullptr && sum->dtype() == task.grads[0].dtype() &&
           task.node->add_to_sum(*sum, task.grads[0]);
  }

  // Delivers gradients to the active inputs. The node is kept if it has others.
  void RunNode(Task& task) {
    const std::shared_ptr<Node> node = task.node;
    std::vector<bool> wanted;
    bool last_call = true;
    for (const Task* input : task.inputs) {
      wanted.push_back(input != nullptr && input->active);
      last_call &= input == nullptr || input->active;
    }
    std::vector<DTensor> results;
    if (task.bypassed || std::any_of(task.grads.begin(), task.grads.end(),
                                     [](const DTensor& grad) { return grad.defined(); })) {
      if (node->backward == nullptr) Fail("backward: another pass has freed this {}", node->name);
      running_ = &task;
      if (context_->is_exact() || !AddToSum(task)) results = node->backward(wanted, task.grads);
    }
    if (last_call) {
      node->has_run = true;
      if (!node->reusable) node->backward = nullptr;
      node->add_to_sum = nullptr;
      task.grads.clear();
      task.node = nullptr;
    }
    results.resize(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      if (results[i].defined()) Deliver(node->inputs[i], std::exchange(results[i], {}), node->name);
      Task* input = std::exchange(task.inputs[i], nullptr);
      if (--input->awaited == 0) ready_.push(input);
    }
  }

  Context* context_ = nullptr;
  Task* running_ = nullptr;
  absl::node_hash_map<const Node*, Task> tasks_;
  std::vector<Task*> order_;  // By creation, so inputs come before their users.
  std::priority_queue<Task*, std::vector<Task*>, RunsLater> ready_;
};

BackwardPass::BackwardPass(std::span<const DTensor> roots, std::span<const DTensor> grads)
    : state_(std::make_unique<State>(roots, grads)) {}
BackwardPass::BackwardPass(BackwardPass&&) noexcept = default;
BackwardPass& BackwardPass::operator=(BackwardPass&&) noexcept = default;
BackwardPass::~BackwardPass() = default;

void BackwardPass::RunFor(std::span<const DTensor> leaves) { state_->RunFor(leaves); }
void BackwardPass::Finish() { state_->Finish(); }

}  // namespace weft::internal
