#include "rds/io/unforked_memory.hpp"

#include <sys/mman.h>

namespace librds {

UnforkedMemory::UnforkedMemory(MutableBytes bytes, Repair repair) : bytes_(bytes), repair_(repair) {
  if (older_ != nullptr) older_->newer_ = this;
  newest_ = this;
  if (!bytes.empty()) ::madvise(bytes.data(), bytes.size(), MADV_DONTFORK);
}

UnforkedMemory::~UnforkedMemory() {
  (newer_ != nullptr ? newer_->older_ : newest_) = older_;
  if (older_ != nullptr) older_->newer_ = newer_;
}

void UnforkedMemory::replace_all_in_child() {
  for (const UnforkedMemory* memory = newest_; memory != nullptr; memory = memory->older_) {
    if (memory->bytes_.empty()) continue;
    // It fails where an ancestor's entry names addresses that have since found another use.
    const void* start =
        ::mmap(memory->bytes_.data(), memory->bytes_.size(), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (start == memory->bytes_.data() && memory->repair_ != nullptr)
      memory->repair_(memory->bytes_);
  }
}

}  // namespace librds
