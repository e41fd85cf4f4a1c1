#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

// CUDA's streams, events and graphs, as orders between pieces of work. Nothing here is thread-safe.
namespace weft::testing {

// One piece of work. It returns false if it cannot finish yet, and is then called again later. A
// graph copies its work for each launch.
using StreamWork = std::function<bool()>;

struct ModelStream;

// A point in a stream, which is reached when this many pieces are done.
struct StreamPoint {
  std::shared_ptr<ModelStream> stream;
  int64_t count = 0;

  bool reached() const;
};

// The work of the streams that took part in a capture. Each stream has a lane.
struct ModelGraph {
  // A node without work waits until another lane has done `count` nodes.
  struct Node {
    StreamWork work;
    int lane = 0;
    int64_t count = 0;
  };

  std::vector<std::vector<Node>> lanes;
  std::vector<ModelStream*> streams;  // One for each lane, until the capture ends.
  bool invalid = false;
};

struct ModelStream : std::enable_shared_from_this<ModelStream> {
  int gpu = 0;
  bool high_priority = false;
  std::deque<StreamWork> queue;
  int64_t done = 0;
  std::shared_ptr<ModelGraph> capture;  // This is set while the stream is captured.
  int lane = 0;

  StreamPoint End() { return {shared_from_this(), done + std::ssize(queue)}; }
};

struct ModelEvent {
  StreamPoint point;
  // If it was recorded in a capture, `point` has no stream, and counts the nodes of this lane.
  std::shared_ptr<ModelGraph> capture;
  int lane = 0;
};

// Runs work only when it is told to, and then in a random order that the waits allow.
class StreamModel {
 public:
  explicit StreamModel(uint64_t seed) : random_(seed) {}

  std::shared_ptr<ModelStream> MakeStream(int gpu);
  static void Enqueue(ModelStream& stream, StreamWork work);
  static void Record(ModelEvent& event, ModelStream& stream);
  // Returns false if the wait would cross the border of a capture.
  static bool Wait(ModelStream& stream, const ModelEvent& event);

  static void BeginCapture(ModelStream& stream);
  // Returns null if the capture broke a rule, or if a stream that joined it did not join back.
  static std::shared_ptr<ModelGraph> EndCapture(ModelStream& stream);
  void Launch(const ModelGraph& graph, ModelStream& stream);

  // Lets a few streams run ahead, each by a random amount.
  void RunSome();

 private:
  std::vector<std::shared_ptr<ModelStream>> streams_;
  std::mt19937_64 random_;
};

}  // namespace weft::testing
