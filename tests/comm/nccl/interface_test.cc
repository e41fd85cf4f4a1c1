#include <nccl.h>

#include <catch2/catch_test_macros.hpp>

#include "weft/comm/nccl/nccl_api.h"

namespace weft::internal {
namespace {

// What the calling convention sees of a type.
template <typename T>
using Passed =
    std::conditional_t<std::is_pointer_v<T>, void*,
                       std::conditional_t<std::is_class_v<T>, char[sizeof(T)],
                                          std::conditional_t<std::is_enum_v<T>, int, T>>>;

template <typename Function>
struct Signature;
template <typename Result, typename... Arguments>
struct Signature<Result (*)(Arguments...)> {
  using type = std::tuple<Passed<Result>*, Passed<Arguments>*...>;
};

#define WEFT_SAME_SIGNATURE(name)                                       \
  STATIC_CHECK(std::is_same_v<Signature<decltype(NcclApi::name)>::type, \
                              Signature<decltype(&nccl##name)>::type>)
#define WEFT_SAME_VALUE(ours, theirs) STATIC_CHECK(static_cast<int>(ours) == (theirs))

TEST_CASE("our declarations agree with nccl.h") {
  WEFT_SAME_SIGNATURE(GetVersion);
  WEFT_SAME_SIGNATURE(GetErrorString);
  WEFT_SAME_SIGNATURE(GetLastError);
  WEFT_SAME_SIGNATURE(GetUniqueId);
  WEFT_SAME_SIGNATURE(CommInitRankConfig);
  WEFT_SAME_SIGNATURE(CommGetAsyncError);
  WEFT_SAME_SIGNATURE(CommFinalize);
  WEFT_SAME_SIGNATURE(CommDestroy);
  WEFT_SAME_SIGNATURE(CommAbort);
  WEFT_SAME_SIGNATURE(GroupStart);
  WEFT_SAME_SIGNATURE(GroupEnd);
  WEFT_SAME_SIGNATURE(AllReduce);
  WEFT_SAME_SIGNATURE(ReduceScatter);
  WEFT_SAME_SIGNATURE(AllGather);
  WEFT_SAME_SIGNATURE(Broadcast);
  WEFT_SAME_SIGNATURE(Send);
  WEFT_SAME_SIGNATURE(Recv);

  WEFT_SAME_VALUE(NcclResult::kSuccess, ncclSuccess);
  WEFT_SAME_VALUE(NcclResult::kInvalidUsage, ncclInvalidUsage);
  WEFT_SAME_VALUE(NcclResult::kRemoteError, ncclRemoteError);
  WEFT_SAME_VALUE(NcclResult::kInProgress, ncclInProgress);
  WEFT_SAME_VALUE(NcclType::kU8, ncclUint8);
  WEFT_SAME_VALUE(NcclType::kI32, ncclInt32);
  WEFT_SAME_VALUE(NcclType::kI64, ncclInt64);
  WEFT_SAME_VALUE(NcclType::kF32, ncclFloat32);
  WEFT_SAME_VALUE(NcclType::kF64, ncclFloat64);
  WEFT_SAME_VALUE(NcclType::kBF16, ncclBfloat16);
  WEFT_SAME_VALUE(NcclOp::kSum, ncclSum);
  WEFT_SAME_VALUE(NcclOp::kMax, ncclMax);
  WEFT_SAME_VALUE(NcclOp::kMin, ncclMin);

  const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  CHECK(NcclConfig().magic == theirs.magic);
  CHECK(NcclConfig().blocking == theirs.blocking);
  STATIC_CHECK(offsetof(NcclConfig, blocking) == offsetof(ncclConfig_t, blocking));
  STATIC_CHECK(offsetof(NcclConfig, network) == offsetof(ncclConfig_t, netName));
}

TEST_CASE("the library loads without a GPU") { CHECK(NcclVersion(LoadNccl()).starts_with("2.")); }

}  // namespace
}  // namespace weft::internal
