#pragma once

#include <map>
#include <string>
#include <string_view>

namespace lockstep::testing {

using Parser = void (*)(std::string_view bytes);

/// Each parser that was written here, by the name of its folder in tests/fuzz/inputs.
const std::map<std::string, Parser>& fuzz_targets();

/// False if the parser refuses the bytes with an Error. Any other exception is a fault, and passes.
bool accepts(Parser parser, std::string_view bytes);

}  // namespace lockstep::testing
