#include "weft/tests/kernels/cuda_model/stream_model.h"

#include <algorithm>
#include <utility>

namespace weft::testing {
namespace {

StreamWork WaitFor(StreamPoint point) {
  return [point = std::move(point)] { return point.reached(); };
}

}  // namespace

bool StreamPoint::reached() const { return stream == nullptr || stream->done >= count; }

std::shared_ptr<ModelStream> StreamModel::MakeStream(int gpu) {
  streams_.push_back(std::make_shared<ModelStream>());
  streams_.back()->gpu = gpu;
  return streams_.back();
}

void StreamModel::Enqueue(ModelStream& stream, StreamWork work) {
  if (stream.capture == nullptr) return stream.queue.push_back(std::move(work));
  stream.capture->lanes[stream.lane].push_back({std::move(work)});
}

void StreamModel::Record(ModelEvent& event, ModelStream& stream) {
  if (stream.capture == nullptr) {
    event = {stream.End()};
  } else {
    event = {
        {nullptr, std::ssize(stream.capture->lanes[stream.lane])}, stream.capture, stream.lane};
  }
}

bool StreamModel::Wait(ModelStream& stream, const ModelEvent& event) {
  const std::shared_ptr<ModelGraph>& graph = event.capture;
  if (graph != nullptr && stream.capture == nullptr && !graph->streams.empty()) {
    stream.capture = graph;
    stream.lane = static_cast<int>(graph->lanes.size());
    graph->lanes.emplace_back();
    graph->streams.push_back(&stream);
  }
  if (graph != stream.capture) return false;
  if (graph == nullptr) {
    stream.queue.push_back(WaitFor(event.point));
  } else {
    graph->lanes[stream.lane].push_back({nullptr, event.lane, event.point.count});
  }
  return true;
}

void StreamModel::BeginCapture(ModelStream& stream) {
  stream.capture = std::make_shared<ModelGraph>(ModelGraph{{{}}, {&stream}});
  stream.lane = 0;
}

std::shared_ptr<ModelGraph> StreamModel::EndCapture(ModelStream& stream) {
  std::shared_ptr<ModelGraph> graph = stream.capture;
  for (ModelStream* member : std::exchange(graph->streams, {})) member->capture = nullptr;
  for (int lane = 1; lane < std::ssize(graph->lanes); ++lane) {
    graph->invalid |= std::ranges::none_of(graph->lanes[0], [&](const ModelGraph::Node& node) {
      return !node.work && node.lane == lane && node.count == std::ssize(graph->lanes[lane]);
    });
  }
  return graph->invalid ? nullptr : graph;
}

void StreamModel::Launch(const ModelGraph& graph, ModelStream& stream) {
  std::vector<std::shared_ptr<ModelStream>> lanes;
  for (size_t i = 0; i < graph.lanes.size(); ++i) {
    lanes.push_back(MakeStream(stream.gpu));
    lanes.back()->queue.push_back(WaitFor(stream.End()));
  }
  for (size_t i = 0; i < lanes.size(); ++i) {
    for (const ModelGraph::Node& node : graph.lanes[i]) {
      lanes[i]->queue.push_back(node.work ? node.work
                                          : WaitFor({lanes[node.lane], node.count + 1}));
    }
  }
  for (const auto& lane : lanes) stream.queue.push_back(WaitFor(lane->End()));
}

void StreamModel::RunSome() {
  std::vector<ModelStream*> busy;
  for (const auto& stream : streams_) {
    if (!stream->queue.empty()) busy.push_back(stream.get());
  }
  for (int turn = 0; turn < 16 && !busy.empty(); ++turn) {
    ModelStream& stream = *busy[random_() % busy.size()];
    for (uint64_t burst = 1 + random_() % 32;
         burst > 0 && !stream.queue.empty() && stream.queue.front()(); --burst) {
      stream.queue.pop_front();
      ++stream.done;
    }
  }
}

}  // namespace weft::testing
