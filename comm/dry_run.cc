#include "weft/comm/dry_run.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "weft/base/error.h"
#include "weft/comm/host_message_queue.h"
#include "weft/comm/launch.h"
#include "weft/comm/tracing_backend.h"

namespace weft {
namespace {

// Carries host messages between the traced ranks, and keeps the first failure among them.
class DryRunHostChannel {
 public:
  explicit DryRunHostChannel(const std::vector<int>& running) {
    for (int rank : running) boxes_[rank];
  }

  void Send(int from, int to, std::string_view tag, std::string message) {
    const std::lock_guard lock(mutex_);
    if (!boxes_.contains(to)) std::swap(from, to);
    Mailbox& box = boxes_.at(to);
    box.queue.Put(from, tag, std::move(message));
    box.stuck = false;
    box.changed.notify_one();
  }

  std::string Receive(int rank, int from, std::string_view tag) {
    std::unique_lock lock(mutex_);
    Mailbox& box = boxes_.at(rank);
    while (!box.queue.Has(from, tag)) {
      box.stuck = true;
      if (failure_ != nullptr || !boxes_.contains(from) || AllStuck()) {
        FailRun("dry run: rank {} waits for a message {:?} that rank {} {}", rank, tag, from,
                boxes_.contains(from) ? "never sends" : "would send; trace that rank too");
      }
      box.changed.wait(lock);
    }
    return box.queue.Take(from, tag);
  }

  void Leave(int rank, std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    if (failure_ == nullptr) failure_ = std::move(failure);
    boxes_.at(rank).gone = true;
    for (auto& [other, box] : boxes_) box.changed.notify_one();
  }

  // Call this after all ranks have left.
  void RethrowFailure() const {
    if (failure_ != nullptr) std::rethrow_exception(failure_);
  }

 private:
  struct Mailbox {
    internal::HostMessageQueue queue;
    std::condition_variable changed;
    bool stuck = false, gone = false;
  };

  bool AllStuck() const {
    return std::all_of(boxes_.begin(), boxes_.end(),
                       [](const auto& entry) { return entry.second.stuck || entry.second.gone; });
  }

  std::mutex mutex_;
  std::map<int, Mailbox> boxes_;
  std::exception_ptr failure_;
};

class NoOpCommunicator final : public Communicator {
 public:
  NoOpCommunicator(std::span<const int> ranks, int rank)
      : ranks_(ranks.begin(), ranks.end()),
        index_(static_cast<int>(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin())) {}

  std::span<const int> ranks() const override { return ranks_; }
  int index() const override { return index_; }
  Work Start(const Collective& collective) override {
    return Work(std::make_unique<RetainedTensors>(collective));
  }
  void Run(const Collective&) override {}
  void Abort() override {}

 private:
  // A real collective keeps its tensors alive, which counts towards memory.
  struct RetainedTensors final : Work::Pending {
    explicit RetainedTensors(const Collective& collective)
        : tensors(collective.sends.begin(), collective.sends.end()) {
      tensors.insert(tensors.end(), collective.receives.begin(), collective.receives.end());
    }
    void Wait() override { tensors.clear(); }

    std::vector<Tensor> tensors;
  };

  std::vector<int> ranks_;
  int index_;
};

class DryBackend final : public internal::Backend, HostChannel {
 public:
  DryBackend(int rank, int size, DryRunHostChannel& channel)
      : rank_(rank), size_(size), channel_(channel) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  HostChannel& host() override { return *this; }
  std::shared_ptr<Device> MakeDevice(DeviceKind) override { return MakeMetaDevice(); }
  std::unique_ptr<Communicator> MakeGroup(std::span<const int> ranks, Device&) override {
    return std::make_unique<NoOpCommunicator>(ranks, rank_);
  }
  void VerifyCollectives() override {}

 private:
  void Send(int to, std::string_view tag, std::string message) override {
    internal::CheckHostPeer(to, size_);
    channel_.Send(rank_, to, tag, std::move(message));
  }
  std::string Receive(int from, std::string_view tag) override {
    internal::CheckHostPeer(from, size_);
    return channel_.Receive(rank_, from, tag);
  }

  int rank_, size_;
  DryRunHostChannel& channel_;
};

}  // namespace

Trace DryRun(const DryRunOptions& options, const std::function<void(World&)>& program) {
  const std::vector<int>& traced = options.traced;
  if (std::ssize(traced) > kMaxThreadRanks) {
    Fail("dry run: at most {} ranks can be traced, not {}", kMaxThreadRanks, traced.size());
  }
  Trace trace = {.world_size = options.ranks};
  for (int rank : traced) {
    if (rank < 0 || rank >= options.ranks || std::count(traced.begin(), traced.end(), rank) > 1) {
      Fail("dry run: rank {} is listed twice, or is not in a world of {}", rank, options.ranks);
    }
    trace.ranks.emplace_back(rank, /*timed=*/false);
  }
  DryRunHostChannel channel(traced);
  const auto run = [&](Tracer& tracer) {
    try {
      DryBackend dry(tracer.rank(), options.ranks, channel);
      internal::TracingBackend backend(dry, tracer);
      World world = backend.MakeWorld(options.device, options.seed, options.exact, &tracer);
      program(world);
      channel.Leave(tracer.rank(), nullptr);
    } catch (...) {
      channel.Leave(tracer.rank(), std::current_exception());
    }
  };
  {
    std::vector<std::jthread> threads;
    for (Tracer& tracer : trace.ranks) threads.emplace_back(run, std::ref(tracer));
  }
  channel.RethrowFailure();
  return trace;
}

}  // namespace weft
