// UCX's tagged messages over TCP or shared memory, spinning on progress as ucx_perftest does.
#include <ucp/api/ucp.h>

#include <vector>

#include "apps/common/failure.hpp"
#include "bench/system.hpp"

namespace librds::bench {
namespace {

constexpr ucp_tag_t kTag = 1;
constexpr std::size_t kLargestAddress = 64 << 10;

void check_ucx(ucs_status_t status, const char* action) {
  if (status != UCS_OK)
    throw tools::Failure(std::string(action) + ": " + ucs_status_string(status));
}

class UcxSystem final : public System {
 public:
  UcxSystem(const Setup& setup, const char* transports) {
    ucp_config_t* raw_config = nullptr;
    check_ucx(ucp_config_read(nullptr, nullptr, &raw_config), "cannot read UCX's settings");
    const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(raw_config,
                                                                        ucp_config_release);
    check_ucx(ucp_config_modify(config.get(), "TLS", transports), "cannot choose the transport");
    check_ucx(ucp_config_modify(config.get(), "NET_DEVICES", "lo"), "cannot choose the interface");

    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                .features = UCP_FEATURE_TAG};
    ucp_context_h context = nullptr;
    check_ucx(ucp_init(&features, config.get(), &context), "cannot start UCX");
    context_.reset(context);
    const ucp_worker_params_t defaults{};
    ucp_worker_h worker = nullptr;
    check_ucx(ucp_worker_create(context, &defaults, &worker), "cannot create a worker");
    worker_.reset(worker);

    if (setup.is_server) return;
    connect(setup.server_greeting.data());
    const std::string address = own_address();
    transmit(std::as_bytes(std::span(address)));
  }

  ~UcxSystem() override {
    const ucp_request_param_t defaults{};
    wait(ucp_worker_flush_nbx(worker_.get(), &defaults));
  }

  std::string greeting() override { return own_address(); }

  void accept() override {
    std::vector<std::byte> address(kLargestAddress);
    receive(address);
    connect(address.data());
  }

  void send(Bytes message) override { transmit(message); }

  std::size_t receive(MutableBytes into) override {
    std::size_t length = 0;
    ucp_request_param_t how{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                            UCP_OP_ATTR_FIELD_USER_DATA |
                                            UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                            .user_data = &length};
    how.cb.recv = [](void*, ucs_status_t, const ucp_tag_recv_info_t* info, void* result) {
      *static_cast<std::size_t*>(result) = info->length;
    };
    check_ucx(
        wait(ucp_tag_recv_nbx(worker_.get(), into.data(), into.size(), kTag, ~ucp_tag_t{0}, &how)),
        "cannot receive");
    return length;
  }

 private:
  std::string own_address() {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check_ucx(ucp_worker_get_address(worker_.get(), &address, &size), "cannot get the address");
    std::string bytes(reinterpret_cast<const char*>(address), size);
    ucp_worker_release_address(worker_.get(), address);
    return bytes;
  }

  void connect(const void* address) {
    const ucp_ep_params_t peer{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               .address = static_cast<const ucp_address_t*>(address)};
    check_ucx(ucp_ep_create(worker_.get(), &peer, &endpoint_), "cannot connect");
  }

  void transmit(Bytes message) {
    const ucp_request_param_t defaults{};
    check_ucx(wait(ucp_tag_send_nbx(endpoint_, message.data(), message.size(), kTag, &defaults)),
              "cannot send");
  }

  ucs_status_t wait(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    ucs_status_t status = UCS_INPROGRESS;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
      ucp_worker_progress(worker_.get());
    ucp_request_free(request);
    return status;
  }

  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, ucp_worker_destroy};
  ucp_ep_h endpoint_ = nullptr;  // The worker's.
};

const bool kHasUcx =
    add_system<UcxSystem>("ucx", "tcp") && add_system<UcxSystem>("ucx-shared-memory", "sm");

}  // namespace
}  // namespace librds::bench
