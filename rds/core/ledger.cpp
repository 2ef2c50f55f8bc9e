#include "rds/core/ledger.hpp"

#include <new>

namespace librds {
namespace {

template <typename Record>
Record* add_record(LedgerHead::Table& table, Record* records, Record record) {
  if (table.first_free == 0 && table.size == table.capacity) return nullptr;
  Record& slot = records[table.first_free != 0 ? table.first_free - 1 : table.size++];
  table.first_free = slot.next_free;
  record.is_used = 0;
  slot = record;
  order_stores();
  slot.is_used = 1;
  order_stores();
  return &slot;
}

template <typename Record>
void remove_record(LedgerHead::Table& table, Record* records, Record& record) {
  record.is_used = 0;
  order_stores();
  record.next_free = std::exchange(table.first_free, &record - records + 1);
}

}  // namespace

// The numbers go first. With the earlier life still beside them, the next host sees the peer's
// restart once more, which does no harm.
void ConnectionRecord::save(const PeerHistory& now) {
  save_received(now);
  history.life = now.life;
  history.kind = now.kind;
  order_stores();
}

void ConnectionRecord::announce(const Arrival& arrival) {
  arriving.inode = arrival.inode;
  arriving.sequence = arrival.sequence;
  order_stores();
  arriving.serial = arrival.serial;
  order_stores();
}

Ledger::Ledger(MutableBytes zeros)
    : head_(*new (zeros.data()) LedgerHead),
      ports_(reinterpret_cast<PortRecord*>(&zeros[kPortsOffset])),
      connections_(reinterpret_cast<ConnectionRecord*>(&zeros[kConnectionsOffset])) {
  head_.ports.capacity = kPortCapacity;
  head_.connections.capacity = (zeros.size() - kConnectionsOffset) / sizeof(ConnectionRecord);
}

ConnectionRecord* Ledger::add(const ConnectionRecord& record) {
  return add_record(head_.connections, connections_, record);
}

PortRecord* Ledger::add(const PortRecord& record) {
  return add_record(head_.ports, ports_, record);
}

void Ledger::remove(ConnectionRecord& record) {
  remove_record(head_.connections, connections_, record);
}

void Ledger::remove(PortRecord& record) { remove_record(head_.ports, ports_, record); }

}  // namespace librds
