#include "lib/random.h"

#include "lib/wait.h"

#include <sys/random.h>
#include <unistd.h>

uint64_t random_entropy(void)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits)
        return bits;
    return random_at((uint64_t)clock_now(), (uint64_t)getpid());
}
