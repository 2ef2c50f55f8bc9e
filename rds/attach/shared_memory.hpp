// Memory that two processes share. The host always creates it, so it depends on no client's seals.
#pragma once

#include <initializer_list>

#include "rds/base/status.hpp"
#include "rds/base/types.hpp"
#include "rds/base/unique_fd.hpp"
#include "rds/engine/unforked_memory.hpp"

namespace librds::attach {

// A memfd whose size is sealed. Its pages are allocated now, so that a shortage is an error here
// and never a SIGBUS later.
Result<UniqueFd> create_shared_file(std::size_t size);

class Mapping {
 public:
  struct Part {
    std::size_t offset;
    std::size_t size;
  };

  // Maps the parts of the file one after another. A forked child does not inherit them.
  static Result<Mapping> of(int file, std::initializer_list<Part> parts,
                            UnforkedMemory::Repair repair = nullptr);

  Mapping(Mapping&&) noexcept = default;
  Mapping& operator=(Mapping&&) noexcept = default;
  ~Mapping();

  MutableBytes bytes() const { return memory_.bytes(); }

 private:
  explicit Mapping(UnforkedMemory memory) : memory_(std::move(memory)) {}

  UnforkedMemory memory_;
};

}  // namespace librds::attach
