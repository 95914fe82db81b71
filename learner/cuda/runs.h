/*
 * Reading the bands and runs of docs/internals/formats.md with a block of BAND_THREADS. Opening a
 * run fills tables in shared memory, from which any thread finds any of its bytes.
 *
 * The host has validated each piece. Even so, every loop is bounded by the shape, and no bytes lead
 * to an access out of bounds, as long as BAND_SLACK bytes follow each piece.
 */
#pragma once

#include "learner/cuda/frames.h"

#define WARPS (BAND_THREADS / LANES)
#define UNIT 64 /* bytes of a run, or 8 groups */
#define MOST_WIDTH 8
#define MOST_NIBBLE 4

/* ---- Each of the values in a word, which have SIZE bytes ---- */

template <uint32_t SIZE> constexpr uint32_t VALUE_BITS = (1U << 8 * SIZE) - 1;
template <uint32_t SIZE> constexpr uint32_t ONES = UINT32_MAX / VALUE_BITS<SIZE>;
template <uint32_t SIZE> constexpr uint32_t SIGNS = ONES<SIZE> << (8 * SIZE - 1);

template <uint32_t SIZE> SHARED_INLINE uint32_t add_each(uint32_t a, uint32_t b)
{
    return ((a & ~SIGNS<SIZE>)+(b & ~SIGNS<SIZE>)) ^ ((a ^ b) & SIGNS<SIZE>);
}

template <uint32_t SIZE> SHARED_INLINE uint32_t residuals(uint32_t z)
{
    return (z >> 1 & ~SIGNS<SIZE>)^(z &ONES<SIZE>)*VALUE_BITS<SIZE>;
}

/* ---- Prefix sums, for which a whole warp or block must come ---- */

/* Up to and including this lane's. */
SHARED_INLINE uint32_t warp_sum(uint32_t mine)
{
#pragma unroll
    for (uint32_t distance = 1; distance < LANES; distance *= 2) {
        uint32_t below = from_lane_below(mine, distance);
        mine += THREAD % LANES >= distance ? below : 0;
    }
    return mine;
}

typedef struct alignas(16) warp_sums {
    uint32_t of[WARPS];
} warp_sums;

/* `*total` plus the numbers of the threads before this one. All of them are added to `*total`. */
SHARED_INLINE uint32_t sum_before(warp_sums *sums, uint32_t mine, uint32_t *total)
{
    uint32_t in_warp = warp_sum(mine);
    if (THREAD % LANES == LANES - 1)
        sums->of[THREAD / LANES] = in_warp;
    __syncthreads();
    uint32_t before = 0;
#pragma unroll
    for (uint32_t warp = 0; warp < WARPS; warp++) {
        before = warp == THREAD / LANES ? *total : before;
        *total += sums->of[warp];
    }
    __syncthreads();
    return before + in_warp - mine;
}

/* ---- Bands ---- */

/* A piece's bytes from `at` on. */
typedef struct cursor {
    uint64_t piece;
    uint32_t bytes;
    uint32_t at;
} cursor;

/* 64 bits from any bit on, out of the two aligned words that hold them. */
SHARED_INLINE uint64_t bits_at(uint64_t word, uint32_t bit)
{
    return device_load64(word) >> bit | device_load64(word + 8) << 1 << (63 - bit);
}

/* The 8 bytes at an offset from the cursor. Past the piece's end, they are some others. */
SHARED_INLINE uint64_t peek(cursor from, uint32_t offset)
{
    uint32_t at = smaller(from.at + offset, from.bytes);
    return bits_at(from.piece + (at - at % 8), at % 8 * 8);
}

SHARED_INLINE uint32_t peek_byte(cursor from, uint32_t offset)
{
    return device_load8(from.piece + smaller(from.at + offset, from.bytes));
}

SHARED_INLINE cursor band_open(uint64_t piece, uint32_t bytes, uint32_t header_bytes,
                               uint32_t bands, uint32_t band)
{
    cursor table = {piece, bytes, header_bytes};
    uint32_t start = band ? (uint32_t)peek(table, 4 * (band - 1)) : header_bytes + 4 * (bands - 1);
    return {piece, bytes, smaller(start, bytes)};
}

/* ---- Runs ---- */

template <uint32_t MOST_BYTES> struct alignas(16) run_tables {
    uint16_t starts[MOST_BYTES / 8 + 8]; /* of each group. The next one's gives its width */
    uint32_t masks[MOST_BYTES / 32];     /* all ones if the run has none */
    uint16_t ranks[MOST_BYTES / 32];     /* the bits that are set in the masks before each */
};

typedef struct run {
    uint64_t groups; /* their address */
    uint32_t bias;   /* of a stored byte: 1 if the run has masks */
} run;

SHARED_INLINE uint64_t spread_by_mask(uint64_t stored, uint32_t mask)
{
    uint64_t word = 0;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t bits = (mask >> i & 1) * 8;
        word |= (uint64_t)((uint32_t)stored & ((1U << bits) - 1)) << 8 * i;
        stored >>= bits;
    }
    return word;
}

/* Fill in the masks and ranks, and move past the masks. Returns how many bytes the run stores. */
template <typename tables_type>
SHARED_INLINE uint32_t read_masks(cursor *from, uint32_t levels, uint32_t units,
                                  tables_type *tables, warp_sums *sums)
{
    uint32_t stored = 0;
    uint32_t taken = levels > 1 ? units : levels * 8 * units;
    NOT_UNROLLED
    for (uint32_t unit = THREAD; unit - THREAD < units; unit += BAND_THREADS) {
        uint64_t mask = ~0ULL;
        if (levels > 1) {
            uint32_t outer = unit < units ? peek_byte(*from, unit) : 0;
            uint32_t offset = sum_before(sums, count_ones(outer), &taken);
            mask = outer ? spread_by_mask(peek(*from, offset), outer) : 0;
        } else if (levels) {
            mask = peek(*from, 8 * unit);
        }
        mask = unit < units ? mask : 0;
        uint32_t low = (uint32_t)mask;
        uint32_t high = (uint32_t)(mask >> 32);
        uint32_t rank = UNIT * unit;
        if (levels)
            rank = sum_before(sums, count_ones(low) + count_ones(high), &stored);
        if (unit < units) {
            tables->masks[2 * unit] = low;
            tables->masks[2 * unit + 1] = high;
            tables->ranks[2 * unit] = (uint16_t)rank;
            tables->ranks[2 * unit + 1] = (uint16_t)(rank + count_ones(low));
        }
    }
    from->at += taken;
    return levels ? stored : UNIT * units;
}

/* Fill in the starts, with 8 more that are the end, and move past the widths. Returns that end. */
template <typename tables_type>
SHARED_INLINE uint32_t read_widths(cursor *from, uint32_t base, uint32_t groups,
                                   tables_type *tables, warp_sums *sums)
{
    uint32_t units = (groups + 7) / 8;
    uint32_t taken = (units + 1) / 2;
    uint32_t end = 0;
    NOT_UNROLLED
    for (uint32_t unit = THREAD; unit - THREAD <= units; unit += BAND_THREADS) {
        uint32_t nibble = peek_byte(*from, unit / 2) >> 4 * (unit % 2) & 15;
        nibble = unit < units ? smaller(nibble, MOST_NIBBLE) : 0;
        uint32_t offset = sum_before(sums, nibble, &taken);
        uint32_t ends[8] = {0};
        if (unit < units) {
            uint32_t excess = (uint32_t)peek(*from, offset);
#pragma unroll
            for (uint32_t i = 0, sum = 0; i < 8; i++, excess >>= nibble) {
                uint32_t width = smaller(base + (excess & ((1U << nibble) - 1)), MOST_WIDTH);
                ends[i] = sum += i < groups - 8 * unit ? width : 0;
            }
        }
        uint32_t start = sum_before(sums, ends[7], &end);
        if (unit <= units) {
#pragma unroll
            for (uint32_t i = 0; i < 8; i++)
                tables->starts[8 * unit + i] = (uint16_t)(start + (i ? ends[i - 1] : 0));
        }
    }
    from->at += taken;
    return end;
}

/*
 * Open a run of `units` and move past it. False, for all threads alike, if it overruns its piece.
 * A barrier must have followed the last use of the tables.
 */
template <typename tables_type>
SHARED_INLINE bool run_open(cursor *from, uint32_t units, tables_type *tables, warp_sums *sums,
                            run *opened)
{
    uint32_t first = peek_byte(*from, 0);
    from->at++;
    uint32_t stored = read_masks(from, first & 15, units, tables, sums);
    uint32_t bytes = read_widths(from, first >> 4, (stored + 7) / 8, tables, sums);
    *opened = {from->piece + from->at, (first & 15) != 0};
    from->at += bytes;
    __syncthreads();
    return from->at <= from->bytes;
}

SHARED_INLINE uint64_t bits_of_groups(run from, uint32_t bit)
{
    bit += (uint32_t)from.groups % 8 * 8;
    return bits_at(from.groups - from.groups % 8 + bit / 64 * 8, bit % 64);
}

/* The 8 numbers of a group, in two words, without the bias. */
SHARED_INLINE void run_group(run from, const uint16_t *starts, uint32_t group, uint32_t words[2])
{
    uint32_t width = starts[group + 1] - starts[group];
    uint64_t bits = bits_of_groups(from, 8 * starts[group]);
    words[0] = words[1] = 0;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t half = (uint32_t)(bits >> i / 4 * 4 * width);
        words[i / 4] += (half >> i % 4 * width & ((1U << width) - 1)) << i % 4 * 8;
    }
}

/* The bytes from 8 * `octet` on, in two words. Those that are stored follow on, bit after bit. */
template <typename tables_type>
SHARED_INLINE void run_octet(run from, const tables_type *tables, uint32_t octet, uint32_t words[2])
{
    if (!from.bias) {
        run_group(from, tables->starts, octet, words);
        return;
    }
    uint32_t skipped = 8 * (octet % 4);
    uint32_t line = tables->masks[octet / 4];
    uint32_t mask = line >> skipped & 255;
    words[0] = words[1] = 0;
    if (!mask)
        return;
    uint32_t rank = tables->ranks[octet / 4] + count_ones(line & ((1U << skipped) - 1));
    const uint16_t *starts = tables->starts + rank / 8;
    uint32_t first_width = starts[1] - starts[0];
    uint32_t next_width = starts[2] - starts[1];
    uint32_t left = 8 - rank % 8;
    uint64_t bits = bits_of_groups(from, 8 * starts[0] + rank % 8 * first_width);
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t is_stored = mask >> i & 1;
        uint32_t width = is_stored * ((int32_t)left > 0 ? first_width : next_width);
        uint32_t byte = ((uint32_t)bits & ((1U << width) - 1)) + is_stored;
        words[i / 4] = with_byte(words[i / 4], i % 4, byte);
        bits >>= width;
        left -= is_stored;
    }
}
