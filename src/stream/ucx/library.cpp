#include "stream/ucx/library.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "stream/transport.h"

namespace lockstep::stream {
namespace {

/// UCX reads these as it is loaded, and from nowhere but the environment. The user's values stand.
constexpr std::array<std::pair<const char*, const char*>, 5> kUcxDefaults{{
    {"UCX_ERROR_SIGNALS", ""},
    {"UCX_DEBUG_SIGNO", "0"},
    {"UCX_MEM_EVENTS", "n"},  // It need not watch munmap, since all memory is registered by hand.
    {"UCX_VFS_ENABLE", "n"},
    {"UCX_LOG_FILE", "stderr"},
}};

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw Error("this UCX has no {}; install a newer one", name);
  return symbol;
}

UcxLibrary load_ucx() {
  for (const auto& [name, value] : kUcxDefaults) setenv(name, value, /*overwrite=*/0);
  void* library = dlopen(LOCKSTEP_UCP_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) library = dlopen("libucp.so.0", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    throw Error("cannot load UCX, which streaming needs, from {} or elsewhere: {}",
                LOCKSTEP_UCP_LIBRARY, dlerror());
  }
#define LOCKSTEP_FIND(function) \
  reinterpret_cast<decltype(UcxLibrary::function)>(find_symbol(library, #function)),
  return {LOCKSTEP_UCP_FUNCTIONS(LOCKSTEP_FIND)};
#undef LOCKSTEP_FIND
}

}  // namespace

const UcxLibrary& ucx() {
  static const UcxLibrary library = load_ucx();
  return library;
}

void require_transport() { ucx(); }

void check_ucx(ucs_status_t status, std::string_view action) {
  if (status != UCS_OK) throw Error("UCX cannot {}: {}", action, ucx().ucs_status_string(status));
}

}  // namespace lockstep::stream
