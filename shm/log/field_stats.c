#include "shm/log/field_stats.h"

#include "lib/error.h"
#include "shm/log/blocks.h"
#include "shm/log/cursor.h"
#include "shm/log/ring.h"

/* Blocks are taken from this many parts of the table, until there are enough rows. */
#define PARTS 16
#define ENOUGH_ROWS 4096

/* Pieces lie in the order of their rows, so one that starts before `end` has been counted. */
static uint64_t uncounted_bytes(extent at, uint64_t *end)
{
    if (!at.length || at.offset < *end)
        return 0;
    *end = at.offset + round_up(extent_bytes(at), 8);
    return *end - at.offset;
}

void field_tally_add(field_tally *sum, const block_view *view, const field *of, uint32_t number,
                     uint32_t rows, uint32_t most)
{
    uint64_t end = 0;
    for (uint32_t row = (uint32_t)minus_or_zero(rows, most); row < rows; row++, sum->rows++) {
        frame_ref frames[PXR_MAX_STACK];
        if (!view_frames(view, row, number, of, frames))
            continue;
        for (const frame_ref *each = frames; each < frames + of->spec.stack; each++) {
            sum->bytes += uncounted_bytes(each->key, &end);
            sum->bytes += uncounted_bytes(each->delta, &end);
        }
        frame_ref newest = frames[of->spec.stack - 1];
        sum->encodings[frame_encoding(newest.key.length, newest.delta.length)]++;
        sum->steps += (view_header(view, row).flags & ROW_STEP) != 0;
    }
}

/* Add the block's last `most` rows, unless it is taken meanwhile. */
static void tally_block(const pxr_ring *ring, uint32_t block, uint32_t number, uint32_t most,
                        field_tally *total)
{
    uint64_t word = block_word(&ring->blocks[block]);
    uint32_t rows = word_has_rows(word) ? block_committed(ring, &ring->blocks[block]).count : 0;
    block_view view = cursor_view(ring, block);
    field_tally sum = *total;
    field_tally_add(&sum, &view, &ring->schema->fields.items[number], number, rows, most);
    if (block_unchanged(&ring->blocks[block], word_generation(word)))
        *total = sum;
}

/* 1 + the number of the block in [begin, end) that holds the newest step, or 0. */
static uint32_t newest_block(const pxr_ring *ring, uint64_t begin, uint64_t end)
{
    uint64_t low = ring_window(ring).low;
    uint64_t newest = low;
    uint32_t found = 0;
    for (uint64_t block = begin; block < end; block++) {
        const block_entry *entry = &ring->blocks[block];
        uint64_t end_ticket = peek(&entry->end_ticket);
        if (end_ticket > newest && word_has_rows(block_word(entry))) {
            newest = end_ticket;
            found = (uint32_t)block + 1;
        }
    }
    return found;
}

/* Every codec stores some frames raw, so that counts only if they all are. */
static const char *usual_encoding(const field_tally *recent)
{
    uint32_t usual = ENCODING_RAW;
    for (uint32_t each = 0, most = 0; each < ENCODINGS; each++) {
        if (each != ENCODING_RAW && recent->encodings[each] > most) {
            most = recent->encodings[each];
            usual = each;
        }
    }
    return recent->encodings[usual] ? encoding_name(usual) : NULL;
}

pxr_field_stats field_stats_of(const field_tally *sample, const field_tally *recent)
{
    return (pxr_field_stats){.size = sizeof(pxr_field_stats),
                             .encoding = usual_encoding(recent),
                             .bytes_per_step =
                                 (double)sample->bytes / (double)max_u64(sample->steps, 1)};
}

int pxr_ring_get_field_stats(pxr_ring *ring, uint32_t index, pxr_field_stats *stats,
                             pxr_error *error)
{
    if (index >= ring->schema->fields.count || !ring->schema->fields.items[index].frame_bytes)
        return fail(error, -EINVAL,
                    "field %u is neither an image nor a stack, so it has no figures of its own.",
                    index);
    uint64_t blocks = blocks_touched(ring);
    field_tally sample = {0};
    field_tally recent = {0};
    for (uint64_t i = 0; i < PARTS && sample.rows < ENOUGH_ROWS; i++) {
        uint64_t part = i * (PARTS / 2 - 1) % PARTS; /* far from the one before */
        uint32_t found = newest_block(ring, part * blocks / PARTS, (part + 1) * blocks / PARTS);
        if (found)
            tally_block(ring, found - 1, index, ENOUGH_ROWS, &sample);
    }
    uint32_t newest = newest_block(ring, 0, blocks);
    if (newest)
        tally_block(ring, newest - 1, index, RECENT_ROWS, &recent);
    *stats = field_stats_of(&sample, &recent);
    return 0;
}
