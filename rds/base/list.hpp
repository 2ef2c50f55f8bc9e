// Intrusive lists whose members leave by themselves when they are destroyed.
#pragma once

#include <boost/intrusive/list.hpp>

namespace librds {

// A class derives from one hook for each list that it can be on; the tag tells them apart.
template <typename Tag = void>
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename Member, typename Tag = void>
using List = boost::intrusive::list<Member, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

}  // namespace librds
