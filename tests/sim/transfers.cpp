#include "tests/sim/transfers.hpp"

#include <algorithm>

#include "tests/sim/trace.hpp"

namespace librds::sim {
namespace {

constexpr std::uint64_t kRemoteWord = 0x1111'1111'1111'1111;
constexpr std::uint64_t kLocalWord = 0x2222'2222'2222'2222;
// What a program writes into its buffer once that has been given back.
constexpr std::uint64_t kReusedWord = 0x3333'3333'3333'3333;

bool is_all(std::span<const std::uint64_t> words, std::uint64_t value) {
  return std::ranges::count(words, value) == std::ssize(words);
}

}  // namespace

std::optional<Transfer> Transfers::prepare(Dice& dice, MessageId id, std::uint64_t cookie) {
  const std::size_t slot = records_.size();
  if (slot == kSlots) return std::nullopt;
  remote_[slot].fill(kRemoteWord);
  local_[slot].fill(kLocalWord);

  Transfer transfer{.kind = static_cast<Transfer::Kind>(dice.below(4)),
                    .key = static_cast<std::uint32_t>(cookie),
                    .remote_address = (cookie >> 32) + slot * sizeof(Slot),
                    .token = id};
  transfer.compare_or_add = transfer.kind == Transfer::Kind::kFetchAdd ? 1 : kRemoteWord;
  transfer.swap = kRemoteWord + 1;
  transfer.fence = dice.chance(50);
  transfer.silent = dice.chance(20);
  transfer.notify = dice.chance(70);
  const MutableBytes bytes = std::as_writable_bytes(std::span(local_[slot]));
  const std::size_t cut = dice.below(bytes.size() + 1);
  if (transfer.is_atomic()) {
    transfer.local = {bytes.first(sizeof(std::uint64_t))};
  } else {
    transfer.local = {bytes.first(cut), bytes.subspan(cut)};
  }
  return transfer;
}

void Transfers::note_sent(const Transfer& transfer) {
  records_.emplace(transfer.token, Record{records_.size(), transfer.kind});
}

bool Transfers::has_reached_remote(const Record& record) const {
  switch (record.kind) {
    case Transfer::Kind::kRead: return true;
    case Transfer::Kind::kWrite: return is_all(remote_[record.slot], kLocalWord);
    default: return remote_[record.slot][0] != kRemoteWord;
  }
}

void Transfers::note_message_arrived(MessageId id) const {
  const auto found = records_.find(id);
  require(found == records_.end() || has_reached_remote(found->second), "#", id,
          " arrived without its transfer");
}

void Transfers::note_reported(const TransferNotice& notice) {
  Record& record = records_.at(notice.token);
  require(!std::exchange(record.is_reported, true), "#", notice.token, " was reported twice");
  Slot& local = local_[record.slot];
  const bool is_fetched = record.kind == Transfer::Kind::kRead
                              ? is_all(local, kRemoteWord)
                              : record.kind == Transfer::Kind::kWrite || local[0] == kRemoteWord;
  require(notice.status != TransferStatus::kSuccess || (is_fetched && has_reached_remote(record)),
          "the transfer of #", notice.token, " was reported as a success, but did not happen");
  local.fill(kReusedWord);
}

void Transfers::check_memory() const {
  for (const auto& [id, record] : records_) {
    const Slot& remote = remote_[record.slot];
    require(record.kind != Transfer::Kind::kFetchAdd || remote[0] <= kRemoteWord + 1,
            "the atomic of #", id, " was repeated");
    require(!record.is_reported || (is_all(local_[record.slot], kReusedWord) &&
                                    std::ranges::count(remote, kReusedWord) == 0),
            "the buffer of #", id, " was used after its transfer had been reported");
  }
}

}  // namespace librds::sim
