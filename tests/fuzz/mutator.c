/*
 * For formats in which everything has its place. libFuzzer's own mutations often move the rest of
 * the input, after which only the first check is reached, so most of ours change a word in place.
 */
#include "lib/util.h"

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* Most of a ring is padding, so look a few times for a word that is in use. */
static size_t choose_word(const uint8_t *data, size_t size, unsigned *seed)
{
    for (int looks = rand_r(seed) % 8;; looks--) {
        size_t at = (size_t)rand_r(seed) % (size - 7) / 4 * 4;
        uint64_t word;
        memcpy(&word, data + at, sizeof word);
        if (word || looks == 0)
            return at;
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    int way = rand_r(&seed) % 16;
    if (way == 0 || size < sizeof(uint64_t))
        return LLVMFuzzerMutate(data, size, max_size);
    uint8_t *place = data + choose_word(data, size, &seed);
    size_t width = rand_r(&seed) % 2 ? sizeof(uint32_t) : sizeof(uint64_t);
    uint64_t word = 0;
    memcpy(&word, place, width);
    if (way < 5)
        word = rand_r(&seed) % 2 ? 1ULL << (8 * width - 1 - rand_r(&seed) % 3) : 0;
    if (way < 9)
        word += (uint64_t)(rand_r(&seed) % 9 - 4);
    else
        LLVMFuzzerMutate((uint8_t *)&word, width, width);
    memcpy(place, &word, width);
    return size;
}
