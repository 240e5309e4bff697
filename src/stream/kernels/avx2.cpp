#include "stream/kernels/hash_and_copy-inl.h"

namespace lockstep::stream {

uint64_t hash_and_copy_avx2(const std::byte* source, size_t size, std::byte* destination) {
  return hash_and_copy(source, size, destination);
}

}  // namespace lockstep::stream
