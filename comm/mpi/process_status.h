#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/comm/check/report.h"

namespace weft::internal {

// A process sends this to the FailureDetector.
struct ProcessStatus {
  RankReport report;
  // This says why the process cannot go on, if it has found a reason.
  std::string failure;
  // This is the number of the probe that the status answers, or 0.
  int64_t probe = 0;
  // This is the balance of the process's flight recorder.
  uint64_t balance = 0;

  // The remaining fields can prove a deadlock, unless the process waits for a device.
  bool waits_for_device = false;
  int64_t progress = 0;         // It grows whenever anything happens.
  int64_t unread_messages = 0;  // This counts host messages sent minus those received.
  // These are the keys of the messages in flight. The two ends of a message have the same key.
  std::vector<uint64_t> sends, receives;

  bool ended() const {
    return report.state == RankReport::State::kReturned ||
           report.state == RankReport::State::kThrew;
  }
};

// These serialize a status. Only processes of the same build can read each other's bytes.
std::string Encode(const ProcessStatus& status);
ProcessStatus DecodeStatus(std::string_view bytes);

}  // namespace weft::internal
