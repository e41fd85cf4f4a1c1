#include "weft/dtensor/parallel/data_parallel.h"

#include "weft/dtensor/parallel/gradient_reducer.h"

namespace weft {

static_assert(DataParallel::kDefaultBucketBytes == internal::GradientReducer::kDefaultBucketBytes);

DataParallel::DataParallel(const NamedTensors& parameters, const std::vector<std::string>& axes,
                           int64_t bucket_bytes)
    : reducer_(std::make_unique<internal::GradientReducer>(parameters, axes, bucket_bytes)) {}
DataParallel::DataParallel(DataParallel&&) noexcept = default;
DataParallel& DataParallel::operator=(DataParallel&&) noexcept = default;
DataParallel::~DataParallel() = default;

void DataParallel::BeforeLastBackward() { reducer_->BeforeLastBackward(); }
void DataParallel::Finish() { reducer_->Finish(); }

}  // namespace weft
