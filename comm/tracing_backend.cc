#include "weft/comm/tracing_backend.h"

#include <algorithm>
#include <cstring>

#include "weft/comm/collective_arguments.h"
#include "weft/kernels/tracing_device.h"

namespace weft::internal {
namespace {

class TracingCommunicator final : public Communicator {
 public:
  TracingCommunicator(std::unique_ptr<Communicator> inner, Tracer& tracer)
      : inner_(std::move(inner)), tracer_(tracer), group_(tracer.Intern(inner_->ranks())) {}

  std::span<const int> ranks() const override { return inner_->ranks(); }
  int index() const override { return inner_->index(); }
  void Abort() override { inner_->Abort(); }

  Work Start(const Collective& collective) override {
    const int64_t id = Note(collective);
    return Work(std::make_unique<TracedWork>(inner_->Start(collective), tracer_, id));
  }

  void Run(const Collective& collective) override {
    const int64_t id = Note(collective);
    const double start = tracer_.Now();
    inner_->Run(collective);
    NoteWait(tracer_, id, start);
  }

 private:
  class TracedWork final : public Work::Pending {
   public:
    TracedWork(Work inner, Tracer& tracer, int64_t id)
        : inner_(std::move(inner)), tracer_(tracer), id_(id) {}
    void Wait() override {
      const double start = tracer_.Now();
      inner_.Wait();
      NoteWait(tracer_, id_, start);
    }

   private:
    Work inner_;
    Tracer& tracer_;
    int64_t id_;
  };

  static void NoteWait(Tracer& tracer, int64_t id, double start) {
    tracer.Add({.kind = TraceEvent::Kind::kWait, .id = id, .start = start, .end = tracer.Now()});
  }

  // The id is the event's own index.
  int64_t Note(const Collective& collective) {
    const DType dtype = !collective.receives.empty() ? collective.receives[0].dtype()
                        : !collective.sends.empty()  ? collective.sends[0].dtype()
                                                     : DType::kF32;
    TraceEvent event = {.kind = TraceEvent::Kind::kCollective,
                        .dtype = dtype,
                        .name = tracer_.Intern(format_as(collective.kind)),
                        .axes = tracer_.Intern(collective.axes),
                        .group = group_,
                        .id = std::ssize(tracer_.events()),
                        .elements = ElementsReceived(collective, index(), size()),
                        .start = tracer_.Now()};
    if (event.elements > 0) event.bytes = event.elements * SizeOf(TravelDType(collective));
    if (collective.kind == CollectiveKind::kExchange) {
      std::vector<int> peers = {ranks()[index()]};
      for (std::span<const int> list : {collective.to, collective.from}) {
        for (int peer : list) peers.push_back(ranks()[peer]);
      }
      std::sort(peers.begin() + 1, peers.end());
      peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
      event.group = tracer_.Intern(peers);
      event.bytes = 0;  // Its tensors may differ in dtype.
      for (size_t i = 0; i < collective.from.size(); ++i) {
        if (collective.from[i] != index()) event.bytes += collective.receives[i].bytes();
      }
    }
    tracer_.Add(event);
    return event.id;
  }

  std::unique_ptr<Communicator> inner_;
  Tracer& tracer_;
  int group_;
};

constexpr std::string_view kTraceTag = "weft.trace";

template <typename T>
std::string ToBytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
std::vector<T> FromBytes(const std::string& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
  return values;
}

// The last entries of the two tables that `events` refer to.
std::pair<int, int> LastTextAndGroup(const std::vector<TraceEvent>& events) {
  int text = 0, group = 0;
  for (const TraceEvent& event : events) {
    text = std::max({text, event.name, event.axes});
    group = std::max(group, event.group);
  }
  return {text, group};
}

}  // namespace

TracingBackend::~TracingBackend() {
  for (const auto& device : devices_) device->Detach();
  tracer_.Forget();
}

std::shared_ptr<Device> TracingBackend::MakeDevice(DeviceKind kind) {
  return devices_.emplace_back(TracingDevice::Make(inner_.MakeDevice(kind), tracer_));
}

std::unique_ptr<Communicator> TracingBackend::MakeGroup(std::span<const int> ranks,
                                                        Device& device) {
  // The copies inside a collective are the back end's business, not kernels of the program.
  return std::make_unique<TracingCommunicator>(
      inner_.MakeGroup(ranks, static_cast<TracingDevice&>(device).inner()), tracer_);
}

void CollectTraces(Backend& backend, Tracer tracer, Trace& trace) {
  HostChannel& host = backend.host();
  if (backend.rank() != 0) {
    host.Send(0, kTraceTag, ToBytes(tracer.events()));
    const auto [texts, groups] = LastTextAndGroup(tracer.events());
    for (int i = 1; i <= texts; ++i) host.Send(0, kTraceTag, std::string(tracer.text(i)));
    for (int i = 1; i <= groups; ++i) host.Send(0, kTraceTag, ToBytes(tracer.group(i)));
    return;
  }
  trace.ranks.clear();
  trace.ranks.push_back(std::move(tracer));
  for (int rank = 1; rank < backend.size(); ++rank) {
    Tracer& copy = trace.ranks.emplace_back(rank, /*timed=*/true);
    for (const TraceEvent& event : FromBytes<TraceEvent>(host.Receive(rank, kTraceTag))) {
      copy.Add(event);
    }
    const auto [texts, groups] = LastTextAndGroup(copy.events());
    for (int i = 1; i <= texts; ++i) copy.Intern(host.Receive(rank, kTraceTag));
    for (int i = 1; i <= groups; ++i) copy.Intern(FromBytes<int>(host.Receive(rank, kTraceTag)));
  }
}

}  // namespace weft::internal
