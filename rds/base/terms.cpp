#include "rds/base/terms.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <string>

#include "rds/base/types.hpp"

namespace librds {
namespace {

std::uint64_t digest_of(std::span<const AddressRange> ranges) {
  if (ranges.empty()) return 0;
  std::set<std::string> prefixes;
  for (const AddressRange& range : ranges) {
    std::string bits;
    for (unsigned bit = 0; bit < range.prefix_bits; ++bit) {
      bits += (range.base.bytes[bit / 8] & 0x80 >> bit % 8) != 0 ? '1' : '0';
    }
    prefixes.insert(bits + ',');
  }
  // FNV-1a, because std::hash may differ between two programs.
  std::uint64_t digest = 0xcbf29ce484222325;
  for (const std::string& prefix : prefixes) {
    for (const unsigned char letter : prefix) digest = (digest ^ letter) * 0x100000001b3;
  }
  return std::max<std::uint64_t>(digest, 1);
}

bool exempts_no_more(const Terms& host, const Terms& demanded) {
  if (host.exempt_digest == demanded.exempt_digest) return true;
  if (host.exempt_count > host.exempt.size()) return false;
  const auto allowed = std::span(demanded.exempt)
                           .first(std::min<std::size_t>(demanded.exempt_count, host.exempt.size()));
  return std::ranges::all_of(std::span(host.exempt).first(host.exempt_count),
                             [&](const AddressRange& inner) {
                               return std::ranges::any_of(allowed, [&](const AddressRange& outer) {
                                 return outer.prefix_bits <= std::min(inner.prefix_bits, 128U) &&
                                        outer.contains(inner.base);
                               });
                             });
}

}  // namespace

Terms Terms::of(const Settings& settings) {
  Terms terms{.allow_digest = digest_of(settings.allow)};
  if (!settings.uses_tls()) return terms;
  terms.uses_tls = 1;
  terms.exempt_digest = digest_of(settings.tls_exempt);
  terms.exempt_count = settings.tls_exempt.size();
  std::copy_n(settings.tls_exempt.begin(),
              std::min(settings.tls_exempt.size(), terms.exempt.size()), terms.exempt.begin());
  return terms;
}

Terms::Lack Terms::lack(const Terms& demanded) const {
  if (demanded.allow_digest != 0 && demanded.allow_digest != allow_digest) return Lack::kAllow;
  const bool is_secure_enough =
      demanded.uses_tls == 0 || (uses_tls != 0 && exempts_no_more(*this, demanded));
  return is_secure_enough ? Lack::kNothing : Lack::kTls;
}

Status SharedTerms::offer(const Terms& own) {
  host_ = own;
  // This orders the store before the loads below. Its partner is the same step in `demand`.
  demands_taken_ += 0;
  for (const Demand& demand : demands_) {
    if (demand.is_written == 0) continue;
    if (const Terms::Lack lack = own.lack(copy_of(demand.terms)); lack != Terms::Lack::kNothing) {
      return {EPERM, concat("the new host lacks the ", name_of(lack),
                            " that a holder of the socket has asked for")};
    }
  }
  return {};
}

Status SharedTerms::demand(const Terms& own) {
  // A process that is refused must leave no demand, which would bind the other holders' next host.
  if (Status met = check_host(own); !met.ok()) return met;
  if (!add_demand(own)) {
    return {EPERM, "the socket's holders have too many different RDS_TLS_EXEMPT lists"};
  }
  demands_taken_ += 0;
  return check_host(own);
}

Status SharedTerms::check_host(const Terms& demanded) const {
  const Terms::Lack lack = copy_of(host_).lack(demanded);
  if (lack == Terms::Lack::kNothing) return {};
  return {EPERM, concat(name_of(lack), " would be ignored: the socket's host gives less; give ",
                        "both processes the same ", name_of(lack))};
}

bool SharedTerms::add_demand(const Terms& own) {
  const auto is_implied_by = [&](const Terms& other) {
    return other.lack(own) == Terms::Lack::kNothing;
  };
  if (is_implied_by({}) || std::ranges::any_of(demands_, [&](const Demand& demand) {
        return demand.is_written != 0 && is_implied_by(copy_of(demand.terms));
      })) {
    return true;
  }
  const std::uint32_t index = demands_taken_++;
  if (index >= demands_.size()) return false;
  demands_[index].terms = own;
  demands_[index].is_written = 1;
  return true;
}

const char* name_of(Terms::Lack lack) {
  return lack == Terms::Lack::kAllow ? "RDS_ALLOW" : "RDS_TLS_*";
}

}  // namespace librds
