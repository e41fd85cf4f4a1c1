#include "weft/comm/mpi/process_status.h"

#include <absl/log/absl_check.h>

#include <cstring>
#include <type_traits>

namespace weft::internal {
namespace {

template <typename T, typename U>
concept Is = std::same_as<std::remove_const_t<T>, U>;

// The fields of each type are listed once, for both writing and reading.
void Fields(auto& archive, Is<CollectiveCall> auto& call) {
  archive(call.group, call.index, call.kind, call.op, call.root, call.number, call.axes, call.sends,
          call.receives, call.signature);
}

void Fields(auto& archive, Is<ProcessStatus> auto& status) {
  auto& report = status.report;
  archive(report.state, report.awaited.what, report.awaited.ranks, report.message, report.kind,
          report.recent);
  archive(status.failure, status.probe, status.balance, status.waits_for_device, status.progress,
          status.unread_messages, status.sends, status.receives);
}

class Writer {
 public:
  void operator()(const auto&... values) { (Write(values), ...); }
  std::string bytes;

 private:
  template <typename T>
  void Write(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (requires { value.size(); }) {
      Write(value.size());
      for (const auto& item : value) Write(item);
    } else if constexpr (std::same_as<T, std::shared_ptr<const GroupId>>) {
      (*this)(value->ranks, value->device);
    } else {
      Fields(*this, value);
    }
  }
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}
  void operator()(auto&... values) { (Read(values), ...); }

 private:
  template <typename T>
  void Read(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      ABSL_CHECK(bytes_.size() >= sizeof value) << "processes of different builds";
      std::memcpy(&value, bytes_.data(), sizeof value);
      bytes_.remove_prefix(sizeof value);
    } else if constexpr (requires { value.size(); }) {
      size_t size = 0;
      Read(size);
      ABSL_CHECK(size <= bytes_.size()) << "processes of different builds";
      value.resize(size);
      for (auto& item : value) Read(item);
    } else if constexpr (std::same_as<T, std::shared_ptr<const GroupId>>) {
      std::vector<int> ranks;
      DeviceKind device = DeviceKind::kCpu;
      (*this)(ranks, device);
      value = std::make_shared<GroupId>(ranks, device);
    } else {
      Fields(*this, value);
    }
  }

  std::string_view bytes_;
};

}  // namespace

std::string Encode(const ProcessStatus& status) {
  Writer writer;
  writer(status);
  return std::move(writer.bytes);
}

ProcessStatus DecodeStatus(std::string_view bytes) {
  ProcessStatus status;
  Reader reader(bytes);
  reader(status);
  return status;
}

}  // namespace weft::internal
