#include "lib/codec/bitpack.h"

#include <string.h>

#define MOST_MASKS 2
#define MOST_WIDTH 8
#define MOST_NIBBLE 4

/* Widths are unpacked this many at a time, which the stack can hold. */
#define WIDTHS_AT_ONCE 2048

/* Masks take longer to decode, so they must save this share. */
#define MASKS_MUST_SAVE 10

/* Narrower groups are widened to the base as long as they are at most this share of all. */
#define BELOW_BASE 32

static size_t eighths(size_t count)
{
    return (count + 7) / 8;
}

/* Bytes whose groups have been measured. */
typedef struct grouped {
    const uint8_t *bytes;
    size_t groups;
    uint8_t *widths;
    size_t packed_bytes;
} grouped;

static grouped measure(const packing_ops *ops, const uint8_t *bytes, size_t count, uint8_t *widths)
{
    ops->measure(widths, bytes, eighths(count));
    return (grouped){bytes, eighths(count), widths, ops->tally(widths, eighths(count), 0).sum};
}

/* Widths take about three bits each. */
static size_t likely_bytes(grouped of)
{
    return of.packed_bytes + min_u64(of.groups * 3 / 8, of.packed_bytes + of.groups / 16);
}

/* Returns the base, and leaves each width as its excess over that. */
static uint8_t take_base(const packing_ops *ops, uint8_t *widths, size_t groups)
{
    uint8_t base = 0;
    while (base < MOST_WIDTH &&
           groups - ops->tally(widths, groups, base).above <= groups / BELOW_BASE)
        base++;
    for (size_t i = 0; base && i < groups; i++)
        widths[i] = (uint8_t)((widths[i] > base ? widths[i] : base) - base);
    return base;
}

static uint8_t *write_groups(const packing_ops *ops, uint8_t *out, grouped of, uint8_t base,
                             uint8_t *nibbles)
{
    size_t count = eighths(of.groups);
    memset(of.widths + of.groups, 0, 8);
    ops->measure(nibbles, of.widths, count);
    nibbles[count] = 0;
    for (size_t i = 0; i < count; i += 2)
        *out++ = (uint8_t)(nibbles[i] | nibbles[i + 1] << 4);
    out = ops->pack(out, of.widths, nibbles, count);
    for (size_t i = 0; i < of.groups; i++)
        of.widths[i] += base;
    return ops->pack(out, of.bytes, of.widths, of.groups);
}

static uint8_t *take_work(uint8_t **work, size_t bytes)
{
    uint8_t *taken = *work;
    *work += bytes + PACKING_SLACK;
    return taken;
}

/* Write whichever masks are smaller, and count them in the run's first byte. */
static uint8_t *write_masks(const packing_ops *ops, uint8_t *first, const uint8_t *mask,
                            size_t count)
{
    uint8_t *out = first + 1;
    size_t bytes = count / 64 + ops->squeeze(out + count / 64, out, mask, count / 64, 0);
    *first = bytes < count / 8 ? 2 : 1;
    if (*first == 1)
        memcpy(out, mask, count / 8);
    return out + min_u64(bytes, count / 8);
}

uint8_t *run_write(const simd_ops *simd, uint8_t *out, const uint8_t *bytes, size_t count,
                   uint8_t *work)
{
    const packing_ops *ops = simd->packing;
    uint8_t *first = out++;
    grouped chosen = measure(ops, bytes, count, take_work(&work, count / 8));
    *first = 0;
    /* With fewer zeros than a third, masks are not worth trying. */
    if (ops->tally(bytes, count, 0).above <= count - count / 3) {
        uint8_t *kept = take_work(&work, count);
        uint8_t *mask = take_work(&work, count / 8);
        size_t kept_count = ops->squeeze(kept, mask, bytes, count / 8, 1);
        memset(kept + kept_count, 0, 8);
        grouped sparse = measure(ops, kept, kept_count, take_work(&work, count / 8));
        uint8_t *after = write_masks(ops, first, mask, count);
        size_t dense = likely_bytes(chosen);
        if ((size_t)(after - out) + likely_bytes(sparse) < dense - dense / MASKS_MUST_SAVE) {
            chosen = sparse;
            out = after;
        } else {
            *first = 0;
        }
    }
    uint8_t base = take_base(ops, chosen.widths, chosen.groups);
    *first |= (uint8_t)(base << 4);
    return write_groups(ops, out, chosen, base, work);
}

static size_t bits_set(const simd_ops *simd, const uint8_t *mask, size_t bytes)
{
    uint64_t last;
    memcpy(&last, mask + bytes / 8 * 8, sizeof last);
    last &= (1ULL << bytes % 8 * 8) - 1;
    return simd->count_bits(mask, bytes / 8 * 8) + (size_t)__builtin_popcountll(last);
}

/* The first `count` nibbles, then zeros. */
static void split_nibbles(uint8_t *out, const uint8_t *in, size_t count)
{
    for (size_t i = 0; i < (count + 1) / 2; i++) {
        out[2 * i] = in[i] & 15;
        out[2 * i + 1] = in[i] >> 4;
    }
    memset(out + count, 0, 8);
}

static size_t sum_of_nibbles(const uint8_t *in, size_t count)
{
    uint32_t sum = count % 2 ? in[count / 2] & 15U : 0;
    for (size_t i = 0; i < count / 2; i++)
        sum += (uint8_t)((in[i] & 15) + (in[i] >> 4));
    return sum;
}

/* Take the groups' bytes. Their widths, and then 8 zeros, go to `all_widths` unless it is NULL. */
static const uint8_t *take_groups(const packing_ops *ops, byte_reader *from, size_t groups,
                                  uint8_t base, uint8_t *all_widths)
{
    const uint8_t *nibbles = reader_take(from, (eighths(groups) + 1) / 2);
    const uint8_t *excess =
        nibbles ? reader_take(from, sum_of_nibbles(nibbles, eighths(groups))) : NULL;
    if (!excess)
        return NULL;
    size_t bytes = 0;
    for (size_t done = 0; done < groups; done += WIDTHS_AT_ONCE) {
        _Alignas(64) uint8_t some_widths[WIDTHS_AT_ONCE + PACKING_SLACK];
        _Alignas(64) uint8_t their_widths[WIDTHS_AT_ONCE / 8 + PACKING_SLACK];
        uint8_t *widths = all_widths ? all_widths + done : some_widths;
        size_t count = min_u64(groups - done, WIDTHS_AT_ONCE);
        split_nibbles(their_widths, nibbles + done / 16, eighths(count));
        if (ops->tally(their_widths, eighths(count), MOST_NIBBLE).above)
            return NULL;
        excess = ops->unpack(widths, excess, their_widths, round_up(eighths(count), 8), base);
        byte_tally inner = ops->tally(widths, count, MOST_WIDTH);
        if (inner.above)
            return NULL;
        bytes += inner.sum;
    }
    if (all_widths)
        memset(all_widths + groups, 0, 8);
    return reader_take(from, bytes);
}

bool run_open(const simd_ops *simd, byte_reader *from, size_t count, uint8_t *tables,
              run_reader *run)
{
    const uint8_t *first = reader_take(from, 1);
    if (!first || (*first & 15) > MOST_MASKS || *first >> 4 > MOST_WIDTH)
        return false;
    unsigned levels = *first & 15U;
    const uint8_t *masks[MOST_MASKS] = {NULL};
    size_t stored = count >> 3 * levels;
    for (unsigned level = levels; level--;) {
        masks[level] = reader_take(from, stored);
        if (!masks[level])
            return false;
        stored = bits_set(simd, masks[level], stored);
    }
    uint8_t *widths = tables ? tables + count / 8 : NULL;
    if (tables && levels == 2) {
        simd->packing->spread(tables, masks[1], masks[0], count / 64);
        masks[0] = tables;
    }
    *run = (run_reader){masks[0], widths,
                        take_groups(simd->packing, from, eighths(stored), *first >> 4, widths), 0};
    return run->groups;
}

void run_read(const simd_ops *simd, run_reader *run, uint8_t *out, size_t count, uint8_t *work)
{
    const packing_ops *ops = simd->packing;
    size_t end = run->skipped + (run->mask ? simd->count_bits(run->mask, count / 8) : count);
    run->groups = ops->unpack(run->mask ? work : out, run->groups, run->widths,
                              round_up(end, RUN_UNIT) / 8, run->mask != NULL);
    if (run->mask) {
        ops->spread(out, run->mask, work + run->skipped, count / 8);
        run->mask += count / 8;
    }
    run->widths += end / RUN_UNIT * 8;
    run->skipped = end % RUN_UNIT;
    if (run->skipped) {
        uint64_t unfinished;
        memcpy(&unfinished, run->widths, sizeof unfinished);
        run->groups -= sum_of_widths(unfinished);
    }
}
