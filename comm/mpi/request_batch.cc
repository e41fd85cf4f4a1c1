#include "weft/comm/mpi/request_batch.h"

#include "weft/comm/check/collective_call.h"

namespace weft::internal {

void RequestBatch::Send(const Tensor& tensor, int member, int tag) {
  messages_.push_back({member, tag, true});
  CheckMpi(Mpi().Isend(tensor.data(), static_cast<int>(tensor.bytes()), Mpi().byte, member, tag,
                       context_.comm, &requests_.emplace_back(Mpi().request_null)),
           "MPI_Isend");
}

void RequestBatch::Receive(const Tensor& tensor, int member, int tag) {
  messages_.push_back({member, tag, false});
  CheckMpi(Mpi().Irecv(tensor.data(), static_cast<int>(tensor.bytes()), Mpi().byte, member, tag,
                       context_.comm, &requests_.emplace_back(Mpi().request_null)),
           "MPI_Irecv");
}

bool RequestBatch::Test() {
  if (requests_.empty()) return true;
  int done = 0;
  CheckMpi(Mpi().Testall(static_cast<int>(requests_.size()), requests_.data(), &done,
                         MPI_STATUSES_IGNORE),
           "MPI_Testall");
  if (done == 0) return false;
  requests_.clear();
  messages_.clear();
  return true;
}

bool RequestBatch::Cancel() {
  bool released = true;
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] == Mpi().request_null) continue;
    if (!messages_[i].sends) Mpi().Cancel(&requests_[i]);
    int done = 0;
    Mpi().Test(&requests_[i], &done, MPI_STATUS_IGNORE);
    if (done == 0) Mpi().Request_free(&requests_[i]);
    released &= done != 0;
  }
  return released;
}

void RequestBatch::ListOpen(std::vector<OpenMessage>& open) {
  for (size_t i = 0; i < requests_.size(); ++i) {
    int done = 0;
    Mpi().Request_get_status(requests_[i], &done, MPI_STATUS_IGNORE);
    if (done != 0) continue;
    const auto [member, tag, sends] = messages_[i];
    const int from = sends ? context_.index : member, to = sends ? member : context_.index;
    open.push_back(
        {context_.ranks[member], sends, Mix(Mix(Mix(context_.group_hash, from), to), tag)});
  }
}

}  // namespace weft::internal
