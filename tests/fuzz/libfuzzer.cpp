// The entry point for libFuzzer. $LOCKSTEP_FUZZ names the target, and `./run fuzz` visits each.

#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace lockstep::testing;
  static const char* name = std::getenv("LOCKSTEP_FUZZ");
  static const Parser parser = fuzz_targets().at(name != nullptr ? name : "");
  accepts(parser, {reinterpret_cast<const char*>(data), size});
  return 0;
}
