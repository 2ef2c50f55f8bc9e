#include "transport/rdma/soft_doorbell.hpp"

#include <linux/version.h>

#if LINUX_VERSION_CODE >= KERNEL_VERSION(5, 4, 0)

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdint>
#include <cstring>

int librds::rdma::ring_soft_doorbell(const ibv_qp& pair) {
  ib_uverbs_post_send_resp response{};
  const ib_uverbs_post_send no_requests{.qp_handle = pair.handle,
                                        .wqe_size = sizeof(ib_uverbs_send_wr)};
  const auto attribute = [](std::uint16_t id, std::uint16_t size, std::uint64_t value) {
    ib_uverbs_attr made{id, size, UVERBS_ATTR_F_MANDATORY};
    made.data = value;
    return made;
  };
  const std::array attributes{
      attribute(UVERBS_ATTR_WRITE_CMD, sizeof(std::uint64_t), IB_USER_VERBS_CMD_POST_SEND),
      attribute(UVERBS_ATTR_CORE_IN, sizeof no_requests,
                reinterpret_cast<std::uintptr_t>(&no_requests)),
      attribute(UVERBS_ATTR_CORE_OUT, sizeof response,
                reinterpret_cast<std::uintptr_t>(&response))};

  alignas(ib_uverbs_ioctl_hdr)
      std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr) + sizeof attributes>
          command;
  const ib_uverbs_ioctl_hdr header{.length = sizeof command,
                                   .object_id = UVERBS_OBJECT_DEVICE,
                                   .method_id = UVERBS_METHOD_INVOKE_WRITE,
                                   .num_attrs = std::tuple_size_v<decltype(attributes)>,
                                   .driver_id = RDMA_DRIVER_RXE};
  std::memcpy(command.data(), &header, sizeof header);
  std::memcpy(&command[sizeof header], attributes.data(), sizeof attributes);
  return ::ioctl(pair.context->cmd_fd, RDMA_VERBS_IOCTL, command.data()) == 0 ? 0 : errno;
}

#else

int librds::rdma::ring_soft_doorbell(const ibv_qp& /*pair*/) { return EACCES; }

#endif
