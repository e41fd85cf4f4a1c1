#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "weft/tests/comm/nccl_checker/simulated_streams.h"

namespace weft::testing {
class NcclSide;
}  // namespace weft::testing

struct weft::internal::NcclCommunicatorState {
  enum class Life { kJoining, kReady, kLaunching, kFinalizing, kFinalized, kGone };

  testing::NcclSide* owner;
  testing::Clique* clique;
  int index;
  Life life = Life::kJoining;
  int polls_left = 0;  // Until the call in progress ends.
};

// A model of NCCL's documented rules, for any model of the streams that its calls run on.
namespace weft::testing {

struct NcclNetwork {
  explicit NcclNetwork(int ranks) : streams(ranks) {}

  std::mutex mutex;
  SimulatedStreams streams;
  std::deque<Clique> cliques;  // An id is an index here.
  std::string violation;       // The first.
};

// One rank's side of NCCL. A subclass says how it meets the rank's streams.
class NcclSide {
 public:
  NcclSide(NcclNetwork& network, int rank) : network(network), rank(rank) {}
  NcclSide(const NcclSide&) = delete;
  virtual ~NcclSide();

  // Returns the functions, which act for the side that the calling thread has entered.
  static const internal::NcclApi& Api();
  static NcclSide& Current();
  void Enter();

  // These return the rule that a call made now would break, or an empty text.
  virtual std::string_view CheckInit() { return {}; }
  virtual std::string_view CheckStream(internal::CudaStream stream) = 0;
  virtual std::string_view CheckGroupEnd() { return {}; }
  virtual std::string_view CheckEnd() { return {}; }
  // Puts a group in the stream. Once the stream reaches it, Begin must be called.
  virtual void Launch(NcclGroup group) = 0;

  // Reads the group's inputs and offers them to its peers. Returns how many groups have begun.
  int64_t Begin(NcclGroup group);
  // Writes the results of the finished groups among the first `count`.
  void Deliver(int64_t count);
  internal::NcclResult Violate(std::string_view rule);

  NcclNetwork& network;
  const int rank;
  std::deque<internal::NcclCommunicatorState> comms;
  int depth = 0;  // Of ncclGroupStart.
  NcclGroup group;
  internal::NcclComm group_comm = nullptr;
  bool broken = false, aborting = false;
  int version = internal::kNcclWithGroupedAbort;
  bool groups_aborts = true;  // Whether aborts in one group begin together.
  std::string last_error;
  std::map<std::string_view, int> counts;
};

}  // namespace weft::testing
