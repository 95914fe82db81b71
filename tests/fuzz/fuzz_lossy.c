/* Any bytes as a lossy key and a delta from it. Every decoder must agree. */
#include "tests/fuzz/harness.h"
#include "tests/fuzz/lossy_check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *problem = lossy_check(data, size);
    require(!problem, problem, NULL);
    return 0;
}
