#pragma once

#include <ucp/api/ucp.h>

#include <string_view>

namespace lockstep::stream {

// clang-format off
#define LOCKSTEP_UCP_FUNCTIONS(EACH) \
  EACH(ucp_cleanup) EACH(ucp_config_modify) EACH(ucp_config_read) \
  EACH(ucp_config_release) EACH(ucp_ep_close_nbx) EACH(ucp_ep_create) \
  EACH(ucp_ep_rkey_unpack) EACH(ucp_get_nbx) EACH(ucp_init_version) \
  EACH(ucp_mem_map) EACH(ucp_mem_query) EACH(ucp_mem_unmap) \
  EACH(ucp_request_check_status) EACH(ucp_request_free) EACH(ucp_rkey_buffer_release) \
  EACH(ucp_rkey_destroy) EACH(ucp_rkey_pack) EACH(ucp_rkey_ptr) \
  EACH(ucp_worker_arm) EACH(ucp_worker_create) EACH(ucp_worker_destroy) \
  EACH(ucp_worker_get_address) EACH(ucp_worker_get_efd) EACH(ucp_worker_progress) \
  EACH(ucp_worker_release_address) EACH(ucs_status_string)
// clang-format on

struct UcxLibrary {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define LOCKSTEP_DECLARE(function) decltype(&::function) function;
  LOCKSTEP_UCP_FUNCTIONS(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE
};

/// UCX is loaded at the first call, and not linked: merely being loaded, it would take over SIGHUP
/// and SIGSEGV, patch mmap and start a thread, in every command. Throws Error if it is missing.
const UcxLibrary& ucx();

/// Throws Error, as in "UCX cannot <action>: <cause>".
void check_ucx(ucs_status_t status, std::string_view action);

}  // namespace lockstep::stream
