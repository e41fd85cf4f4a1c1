#pragma once

#include <map>
#include <string>
#include <string_view>

namespace weft::internal {

// Holds the host-channel messages that have reached a rank and that it has not received yet.
class HostMessageQueue {
 public:
  void Put(int from, std::string_view tag, std::string message);
  bool Has(int from, std::string_view tag) const;
  // Removes and returns the oldest such message, which must exist.
  std::string Take(int from, std::string_view tag);

 private:
  // The messages are sorted by sender and tag, and then by the order of arrival.
  std::multimap<std::pair<int, std::string>, std::string> messages_;
};

// Throws unless `peer` is a rank of a world of this size.
void CheckHostPeer(int peer, int world_size);

}  // namespace weft::internal
