#include "stream/ucx/worker.h"

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace lockstep::stream {
namespace {

/// As UCX names them: ",mlx5_0:1,mlx5_1:1".
std::string active_rdma_ports() {
  std::string ports;
  std::error_code none;
  for (const auto& device : std::filesystem::directory_iterator("/sys/class/infiniband", none)) {
    for (const auto& port : std::filesystem::directory_iterator(device.path() / "ports", none)) {
      if (read_file(port.path() / "state").find("ACTIVE") == std::string::npos) continue;
      ports +=
          fmt::format(",{}:{}", device.path().filename().string(), port.path().filename().string());
    }
  }
  return ports;
}

/// Left alone, UCX listens on every interface. A site's own choice of devices stands, except on
/// loopback, where it would open sockets that nobody asked for.
std::optional<std::string> devices_for(const Interface& interface) {
  if (interface.reach == Interface::Reach::loopback) return interface.name;
  if (interface.reach == Interface::Reach::all_networks) return std::nullopt;
  if (std::getenv("UCX_NET_DEVICES") != nullptr) return std::nullopt;
  return interface.name + active_rdma_ports();
}

std::shared_ptr<ucp_context> make_context(const Interface& interface) {
  ucp_config_t* read = nullptr;
  check_ucx(ucx().ucp_config_read(nullptr, nullptr, &read), "read its UCX_* variables");
  const std::shared_ptr<ucp_config_t> config(read, ucx().ucp_config_release);
  if (const std::optional<std::string> devices = devices_for(interface)) {
    check_ucx(ucx().ucp_config_modify(read, "NET_DEVICES", devices->c_str()), "use " + *devices);
  }
  const ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES,
                            .features = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  check_ucx(ucx().ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, read, &context),
            "start (are UCX_TLS and UCX_NET_DEVICES right?)");
  return {context, ucx().ucp_cleanup};
}

}  // namespace

UcxWorker::UcxWorker(const Interface& interface) : context_(make_context(interface)) {
  const ucp_worker_params_t wanted{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check_ucx(ucx().ucp_worker_create(context(), &wanted, &worker), "make a worker");
  worker_.reset(worker, ucx().ucp_worker_destroy);
  check_ucx(ucx().ucp_worker_get_efd(worker, &events_), "wait for events");
}

std::string UcxWorker::address() const {
  ucp_address_t* packed = nullptr;
  size_t size = 0;
  check_ucx(ucx().ucp_worker_get_address(handle(), &packed, &size), "tell its address");
  std::string result(reinterpret_cast<const char*>(packed), size);
  ucx().ucp_worker_release_address(handle(), packed);
  return result;
}

Registration UcxWorker::map(void* address, size_t bytes, unsigned protection) const {
  const ucp_mem_map_params_t wanted{
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                    UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT |
                    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
      .address = address,
      .length = bytes,
      .flags = address == nullptr ? unsigned{UCP_MEM_MAP_ALLOCATE} : 0,
      .prot = protection,
      .memory_type = UCS_MEMORY_TYPE_HOST};
  ucp_mem_h memory = nullptr;
  check_ucx(
      ucx().ucp_mem_map(context(), &wanted, &memory),
      fmt::format("register {} bytes (see serve.slots, serve.max_tokens and `ulimit -l`)", bytes));
  return {memory, [owner = context()](ucp_mem_h mapped) { ucx().ucp_mem_unmap(owner, mapped); }};
}

std::optional<pollfd> UcxWorker::advance() const {
  if (ucx().ucp_worker_progress(handle()) != 0) return std::nullopt;
  const ucs_status_t status = ucx().ucp_worker_arm(handle());
  if (status == UCS_ERR_BUSY) return std::nullopt;
  check_ucx(status, "wait for events");
  return pollfd{.fd = events_, .events = POLLIN};
}

}  // namespace lockstep::stream
