/*
 * The kernel for packed pieces. A block restores the planes of one band in shared memory, and then
 * interleaves them into the frame. SIZE is that of a value, and a word holds several.
 */
#pragma once

#include "learner/cuda/runs.h"

typedef struct packed_memory {
    uint32_t planes[BAND_ROOM / 4];
    run_tables<BAND_ROOM> tables;
    warp_sums sums;
} packed_memory;

/* ---- The values in a word ---- */

/* Each value plus those before it in its word, and `carried`. */
template <uint32_t SIZE> SHARED_INLINE uint32_t running_sums(uint32_t word, uint32_t carried)
{
    word = SIZE == 1 ? add_each<SIZE>(word, word << 8) : word;
    return add_each<SIZE>(add_each<SIZE>(word, word << 16), carried * ONES<SIZE>);
}

template <uint32_t SIZE> SHARED_INLINE uint32_t last_value(uint32_t word)
{
    return word >> (32 - 8 * SIZE);
}

template <uint32_t SIZE> SHARED_INLINE uint32_t value_load(const void *values, uint32_t at)
{
    const uint8_t *byte = (const uint8_t *)values + at;
    return SIZE == 1 ? *byte : *(const uint16_t *)byte;
}

template <uint32_t SIZE> SHARED_INLINE void value_store(void *values, uint32_t at, uint32_t value)
{
    uint8_t *byte = (uint8_t *)values + at;
    if (SIZE == 1)
        *byte = (uint8_t)value;
    else
        *(uint16_t *)byte = (uint16_t)value;
}

/* ---- Planes. Each step ends with a barrier ---- */

/* For uint16, the low bytes wait in their place for the high ones. */
template <uint32_t SIZE>
SHARED_INLINE void read_residuals(run from, const packed_memory *memory, uint32_t octets,
                                  bool is_high, uint32_t *plane)
{
    NOT_UNROLLED
    for (uint32_t octet = THREAD; octet < octets; octet += BAND_THREADS) {
        uint32_t bytes[2];
        run_octet(from, &memory->tables, octet, bytes);
        uint32_t *words = plane + 2 * SIZE * octet;
#pragma unroll
        for (uint32_t i = 0; i < 2 * SIZE; i++) {
            uint32_t z =
                SIZE == 1 ? bytes[i % 2] : permute(bytes[i / 2], 0, i % 2 ? 0x4342 : 0x4140);
            words[i] = SIZE == 1 ? residuals<1>(z) : is_high ? residuals<2>(words[i] | z << 8) : z;
        }
    }
    __syncthreads();
}

/* Each thread takes a stretch of words. An odd number of them spreads a warp over all banks. */
template <uint32_t SIZE>
SHARED_INLINE void add_left(uint32_t *plane, uint32_t count, warp_sums *sums)
{
    uint32_t words = (count * SIZE + 3) / 4;
    uint32_t each = (words + BAND_THREADS - 1) / BAND_THREADS | 1;
    uint32_t *begin = plane + smaller(THREAD * each, words);
    uint32_t *end = plane + smaller(THREAD * each + each, words);
    uint32_t word = 0;
    uint32_t sum = 0;
    NOT_UNROLLED
    for (const uint32_t *at = begin; at != end; at++)
        sum = add_each<SIZE>(sum, word = *at);
    uint32_t total = 0;
    uint32_t carried =
        sum_before(sums, last_value<SIZE>(running_sums<SIZE>(sum, 0)), &total) & VALUE_BITS<SIZE>;
    NOT_UNROLLED
    for (uint32_t *at = begin; at != end; at++)
        carried = last_value<SIZE>(*at = running_sums<SIZE>(*at, carried));
    /* The last word may hold values beyond the count. */
    uint32_t beyond = count * SIZE % 4 ? ~0U << count * SIZE % 4 * 8 : 0;
    if (begin != end && end == plane + words)
        end[-1] = (end[-1] & ~beyond) | (word & beyond);
    __syncthreads();
}

/* Adjacent threads go down adjacent columns: of words, if the rows are whole words. */
template <uint32_t SIZE>
SHARED_INLINE void add_up(uint32_t *plane, uint32_t bytes, uint32_t row_bytes)
{
    if (row_bytes % 4 == 0) {
        NOT_UNROLLED
        for (uint32_t x = THREAD; x < row_bytes / 4; x += BAND_THREADS) {
            uint32_t sums = 0;
            NOT_UNROLLED
            for (uint32_t i = x; i < bytes / 4; i += row_bytes / 4)
                plane[i] = sums = add_each<SIZE>(sums, plane[i]);
        }
    } else {
        NOT_UNROLLED
        for (uint32_t x = SIZE * THREAD; x < row_bytes; x += SIZE * BAND_THREADS) {
            uint32_t sum = 0;
            NOT_UNROLLED
            for (uint32_t at = x; at < bytes; at += row_bytes)
                value_store<SIZE>(plane, at, sum += value_load<SIZE>(plane, at));
        }
    }
    __syncthreads();
}

template <uint32_t SIZE> SHARED_INLINE void add_plane_before(uint32_t *plane, uint32_t words)
{
    NOT_UNROLLED
    for (uint32_t *at = plane + THREAD; at < plane + words; at += BAND_THREADS)
        *at = add_each<SIZE>(*at, *(at - words));
    __syncthreads();
}

/* ---- Frames ---- */

/* How the planes of one lead become bytes [begin, end) of the frame. */
typedef struct joining {
    const uint32_t *planes;
    uint32_t plane_bytes;
    divider channels;
    uint32_t factor;
    uint32_t begin;
    uint32_t end;
    uint64_t frame;
    uint32_t frame_bytes;
    uint64_t key; /* or 0 */
    uint32_t shift_bytes;
} joining;

/* Where the value at this byte of the frame lies among the planes. */
template <uint32_t SIZE> SHARED_INLINE uint32_t place_in_planes(const joining *j, uint32_t at)
{
    uint32_t pixel = (at - j->begin) / SIZE;
    uint32_t channel = divide(&pixel, j->channels);
    return channel * j->plane_bytes + SIZE * pixel;
}

SHARED_INLINE uint32_t place_in_key(const joining *j, uint32_t at)
{
    at += j->shift_bytes;
    return smaller(at, at - j->frame_bytes);
}

template <uint32_t SIZE> SHARED_INLINE void join_value(const joining *j, uint32_t at)
{
    uint32_t value = j->factor * value_load<SIZE>(j->planes, place_in_planes<SIZE>(j, at));
    if (j->key)
        value += value_load<SIZE>((const void *)j->key, place_in_key(j, at));
    value_store<SIZE>((void *)j->frame, at, value);
}

template <uint32_t SIZE> SHARED_INLINE void join_word(const joining *j, uint32_t at)
{
    uint32_t words[2] = {0, 0};
    uint32_t place = place_in_planes<SIZE>(j, at);
    uint32_t last_plane = (j->channels.divisor - 1) * j->plane_bytes;
#pragma unroll
    for (uint32_t i = 0; i < 8; i += SIZE) {
        uint32_t value = j->factor * value_load<SIZE>(j->planes, place);
        words[i / 4] = SIZE == 1 ? with_byte(words[i / 4], i % 4, value)
                                 : permute(words[i / 4], value, i % 4 ? 0x5410 : 0x3254);
        place += place < last_plane ? j->plane_bytes : SIZE - last_plane;
    }
    if (j->key) {
        uint32_t in_key = place_in_key(j, at);
        uint64_t key = bits_at(j->key + (in_key - in_key % 8), in_key % 8 * 8);
        words[0] = add_each<SIZE>(words[0], (uint32_t)key);
        words[1] = add_each<SIZE>(words[1], (uint32_t)(key >> 32));
    }
    device_store64(j->frame + at, words[0] | (uint64_t)words[1] << 32);
}

/* Value by value where a word is shared with another band or lead, or its key starts again. */
template <uint32_t SIZE> SHARED_INLINE void join_planes(const joining *j)
{
    NOT_UNROLLED
    for (uint32_t at = j->begin - j->begin % 8 + 8 * THREAD; at < j->end; at += 8 * BAND_THREADS) {
        if (at >= j->begin && at + 8 <= j->end && place_in_key(j, at) + 8 <= j->frame_bytes) {
            join_word<SIZE>(j, at);
            continue;
        }
        NOT_UNROLLED
        for (uint32_t i = at < j->begin ? j->begin : at; i < smaller(at + 8, j->end); i += SIZE)
            join_value<SIZE>(j, i);
    }
}

template <uint32_t SIZE>
SHARED_INLINE void unpack_band(const band_job *job, uint64_t staged, uint32_t band,
                               packed_memory *memory)
{
    uint32_t channels = job->channels.divisor;
    uint32_t first = band * job->band_rows * job->width;
    uint32_t count = job->pixels - first;
    count = job->band_rows ? smaller(count, job->band_rows * job->width) : count;
    uint32_t octets = (count + 7) / 8;
    uint32_t words = 2 * SIZE * octets;
    cursor from = band_open(staged + 8ULL * job->data, job->bytes, 8, job->bands, band);

    NOT_UNROLLED
    for (uint32_t number = 0; number < job->lead * channels; number++) {
        uint32_t *plane = memory->planes + number * words;
        uint32_t mode = peek_byte(from, 0);
        from.at++;
        NOT_UNROLLED
        for (uint32_t byte = 0; byte < SIZE; byte++) {
            run opened;
            if (!run_open(&from, (count + UNIT - 1) / UNIT, &memory->tables, &memory->sums,
                          &opened))
                return;
            read_residuals<SIZE>(opened, memory, octets, byte, plane);
        }
        if (mode & ADDS_LEFT || (mode & ADDS_UP && job->band_rows))
            add_left<SIZE>(plane, mode & ADDS_LEFT ? count : job->width, &memory->sums);
        if (mode & ADDS_UP)
            add_up<SIZE>(plane, SIZE * count, SIZE * job->width);
        if (mode & ADDS_PLANE && number)
            add_plane_before<SIZE>(plane, words);
    }

    uint64_t header = device_load64(from.piece);
    uint32_t values = job->lead * job->pixels * channels;
    joining j;
    j.plane_bytes = 4 * words;
    j.channels = job->channels;
    j.factor = 2 * (uint16_t)(header >> 32) + 1;
    j.frame = staged + 8ULL * job->out;
    j.frame_bytes = SIZE * values;
    j.key = job->key ? staged + 8ULL * job->key : 0;
    j.shift_bytes = SIZE * smaller((uint32_t)header, values - 1);
    NOT_UNROLLED
    for (uint32_t lead = 0; lead < job->lead; lead++) {
        j.planes = memory->planes + lead * channels * words;
        j.begin = SIZE * (lead * job->pixels + first) * channels;
        j.end = j.begin + SIZE * count * channels;
        join_planes<SIZE>(&j);
    }
}
