#include "weft/tests/comm/nccl_checker/no_op_nccl.h"

namespace weft::testing {

const internal::NcclApi& NoOpNccl() {
  using internal::NcclResult;
  constexpr auto kSucceed = [](auto...) { return NcclResult::kSuccess; };
  static const internal::NcclApi kNoOp = {.GetVersion =
                                              [](int* version) {
                                                *version = internal::kNcclWithGroupedAbort;
                                                return NcclResult::kSuccess;
                                              },
                                          .GetUniqueId = kSucceed,
                                          .CommInitRankConfig = kSucceed,
                                          .CommGetAsyncError = kSucceed,
                                          .CommFinalize = kSucceed,
                                          .CommDestroy = kSucceed,
                                          .CommAbort = kSucceed,
                                          .GroupStart = [] { return NcclResult::kSuccess; },
                                          .GroupEnd = [] { return NcclResult::kSuccess; },
                                          .AllReduce = kSucceed,
                                          .ReduceScatter = kSucceed,
                                          .AllGather = kSucceed,
                                          .Broadcast = kSucceed,
                                          .Send = kSucceed,
                                          .Recv = kSucceed};
  return kNoOp;
}

}  // namespace weft::testing
