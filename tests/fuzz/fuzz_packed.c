/* Any bytes as a packed piece, and as a frame. Every implementation must agree. */
#include "tests/fuzz/harness.h"
#include "tests/fuzz/packed_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* A large frame takes as long as a hundred small ones. */
    const char *problem = packed_check(data, size, size % 256 != 0);
    require(!problem, problem, NULL);
    return 0;
}
