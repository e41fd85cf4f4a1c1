// What stands in for cuDNN in a build without it.

#include "weft/base/error.h"
#include "weft/kernels/cuda/attention_library.h"

namespace weft::kernels {

std::unique_ptr<AttentionLibrary> LoadCudnnAttention(cudaStream_t /*stream*/) { return nullptr; }

int64_t BuildCudnnAttention(const FusedAttentionShape& /*shape*/, std::string_view /*gpu*/,
                            int /*sm_version*/, bool /*compile*/) {
  Fail("weft was built without cuDNN");
}

}  // namespace weft::kernels
