#include "weft/tests/comm/nccl_checker/careless_nccl.h"

namespace weft::testing {

const internal::NcclApi& CarelessNccl() {
  using internal::NcclResult;
  constexpr auto kSucceed = [](auto...) { return NcclResult::kSuccess; };
  static const internal::NcclApi kCareless = {.GetUniqueId = kSucceed,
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
  return kCareless;
}

}  // namespace weft::testing
