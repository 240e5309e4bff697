#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::stream {

/// The XXH3 of the bytes, which it also copies unless `destination` is null. That is aligned to 64.
using HashAndCopy = uint64_t(const std::byte* source, size_t size, std::byte* destination);

// One source, compiled for three instruction sets. The packaged xxHash has only the first.
HashAndCopy hash_and_copy_baseline;
HashAndCopy hash_and_copy_avx2;
HashAndCopy hash_and_copy_avx512;

}  // namespace lockstep::stream
