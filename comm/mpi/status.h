#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/comm/check/report.h"

namespace weft::internal {

// What a process tells the one that judges the launch.
struct Status {
  RankReport report;
  // Why it cannot go on, if it has found a reason.
  std::string trouble;
  // The survey that this answers, or 0.
  int64_t survey = 0;
  // Its journal's.
  uint64_t balance = 0;

  // The rest can prove a deadlock, unless the process waits for a device.
  bool waits_for_device = false;
  int64_t progress = 0;         // Grows whenever anything happens.
  int64_t unread_messages = 0;  // On the host channel: sent less received.
  // Messages under way. The two ends of one have the same key.
  std::vector<uint64_t> sends, receives;

  bool ended() const {
    return report.state == RankReport::State::kReturned ||
           report.state == RankReport::State::kThrew;
  }
};

// Byte forms, for processes of one build.
std::string Encode(const Status& status);
Status DecodeStatus(std::string_view bytes);

}  // namespace weft::internal
