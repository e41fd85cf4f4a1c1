#pragma once

#include <cstddef>
#include <limits>
#include <string>

// The part of NCCL's C interface that weft uses, as of NCCL 2.17. It is declared here so that the
// back end builds, and is tested, without NCCL's header.
namespace weft::internal {

enum class NcclResult : int {
  kSuccess = 0,

  kInvalidUsage = 5,
  kRemoteError = 6,
  kInProgress = 7
};
enum class NcclType : int { kU8 = 1, kI32 = 2, kI64 = 4, kF32 = 7, kF64 = 8, kBF16 = 9 };
enum class NcclOp : int { kSum = 0, kMax = 2, kMin = 3 };

constexpr bool IsError(NcclResult result) {
  return result != NcclResult::kSuccess && result != NcclResult::kInProgress;
}

struct NcclCommunicatorState;
using NcclComm = NcclCommunicatorState*;
using CudaStream = void*;

struct NcclId {
  char bytes[128];
};

inline constexpr int kOldestNccl = 21700;
// From this version on, ncclCommAbort may be called inside a group.
inline constexpr int kNcclWithGroupedAbort = 22200;

// NCCL reads `size` bytes of it, and gives what is newer than `version` its default.
struct NcclConfig {
  static constexpr int kUnset = std::numeric_limits<int>::min();

  size_t size = sizeof(NcclConfig);
  unsigned magic = 0xcafebeef;
  unsigned version = kOldestNccl;
  int blocking = kUnset;
  int cluster_size = kUnset, min_blocks = kUnset, max_blocks = kUnset;
  const char* network = nullptr;
};

// Each is the function of the same name with "nccl" in front.
struct NcclApi {
  NcclResult (*GetVersion)(int* version);
  const char* (*GetErrorString)(NcclResult);
  const char* (*GetLastError)(NcclComm);
  NcclResult (*GetUniqueId)(NcclId*);
  NcclResult (*CommInitRankConfig)(NcclComm*, int ranks, NcclId, int rank, NcclConfig*);
  NcclResult (*CommGetAsyncError)(NcclComm, NcclResult*);
  NcclResult (*CommFinalize)(NcclComm);
  NcclResult (*CommDestroy)(NcclComm);
  NcclResult (*CommAbort)(NcclComm);
  NcclResult (*GroupStart)();
  NcclResult (*GroupEnd)();
  NcclResult (*AllReduce)(const void* in, void* out, size_t count, NcclType, NcclOp, NcclComm,
                          CudaStream);
  NcclResult (*ReduceScatter)(const void* in, void* out, size_t count, NcclType, NcclOp, NcclComm,
                              CudaStream);
  NcclResult (*AllGather)(const void* in, void* out, size_t count, NcclType, NcclComm, CudaStream);
  NcclResult (*Broadcast)(const void* in, void* out, size_t count, NcclType, int root, NcclComm,
                          CudaStream);
  NcclResult (*Send)(const void* in, size_t count, NcclType, int peer, NcclComm, CudaStream);
  NcclResult (*Recv)(void* out, size_t count, NcclType, int peer, NcclComm, CudaStream);
};

// Loads libnccl on first use, since linking it would slow every start. Throws, saying why, if it
// cannot.
const NcclApi& LoadNccl();

// "2.28.9".
std::string NcclVersion(const NcclApi& api);

}  // namespace weft::internal
