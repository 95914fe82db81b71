/* From the bytes of lossy pieces to their coefficients. */
#include "lib/codec/sheaves.h"

static uint32_t keyed_bits(const uint8_t *head)
{
    uint32_t bits;
    memcpy(&bits, head, sizeof bits);
    return bits;
}

/* Of the run, for the sheaf with these counts of lines. */
static size_t line_bytes(const uint8_t *counts, size_t planes)
{
    size_t lines = 0;
    for (size_t i = 0; i < 2 * planes; i++)
        lines += counts[i];
    return round_up(lines * SHEAF_TILES, RUN_UNIT);
}

/* False if it is damaged. With no `reader`, it is only checked. */
static bool open_band(const simd_ops *simd, const tiling *grid, piece_bytes piece, bool is_delta,
                      size_t number, band_reader *reader)
{
    size_t sheaves = min_u64(grid->band_sheaves, grid->sheaves - number * grid->band_sheaves);
    size_t each = sheaf_head_bytes(grid, is_delta);
    byte_reader from = band_find(piece, grid->table, number);
    const uint8_t *heads = reader_take(&from, sheaves * each);
    if (!heads)
        return false;
    size_t bytes = 0;
    uint32_t keyed = 0;
    for (const uint8_t *head = heads; head < heads + sheaves * each; head += each) {
        const uint8_t *counts = head + each - 2 * grid->planes;
        for (size_t i = 0; i < 2 * grid->planes; i += 2) {
            if (!counts[i] || counts[i] > POSITIONS || counts[i + 1] > counts[i])
                return false;
        }
        keyed |= is_delta ? keyed_bits(head) : 0;
        bytes += line_bytes(counts, grid->planes);
    }
    if (reader) {
        reader->heads = heads;
        reader->needs_key = keyed;
    }
    return run_open(simd, &from, bytes, reader ? reader->tables : NULL,
                    reader ? &reader->run : &(run_reader){0}) &&
           from.at == from.end;
}

bool lossy_header_is_valid(const frame_planes *shape, piece_bytes piece)
{
    size_t planes = (size_t)shape->lead * shape->channels;
    lossy_header header;
    if (shape->size != 1 || (planes != 1 && planes != 3) || piece.bytes < sizeof header)
        return false;
    memcpy(&header, piece.data, sizeof header);
    return !header.zero;
}

bool lossy_is_valid(const simd_ops *simd, const frame_planes *shape, piece_bytes piece,
                    bool is_delta)
{
    tiling grid = tiling_of(shape);
    bool valid = lossy_header_is_valid(shape, piece);
    for (size_t number = 0; valid && number < grid.table.bands; number++)
        valid = open_band(simd, &grid, piece, is_delta, number, NULL);
    return valid;
}

/* Unpack the band's next sheaf into the reader's lines, and give its counts of them. */
static const uint8_t *take_lines(const simd_ops *simd, const tiling *grid, sheaf_reader *reader,
                                 band_reader *band)
{
    const uint8_t *counts = band->heads;
    band->heads += 2 * grid->planes;
    run_read(simd, &band->run, reader->lines[0], line_bytes(counts, grid->planes),
             reader->lines[1]);
    return counts;
}

/* `out` holds the key's coefficients on entry, as far as they are live. */
static void restore_sheaf(const simd_ops *simd, const tiling *grid, const uint8_t *counts,
                          const uint8_t *bytes, uint32_t keyed, size_t wanted, sheaf *out)
{
    static const uint16_t bits[] = {1,   2,   4,    8,    16,   32,   64,    128,
                                    256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    static const tile_values none;
    tile_values flags;
    for (size_t i = 0; keyed && i < SHEAF_TILES / 2; i++) {
        flags.of[i] = (uint16_t)keyed & bits[i] ? UINT16_MAX : 0;
        flags.of[SHEAF_TILES / 2 + i] = (uint16_t)(keyed >> 16) & bits[i] ? UINT16_MAX : 0;
    }
    for (size_t c = 0; c < grid->planes; c++, counts += 2) {
        plane_lines lines = {bytes, counts[0], counts[1]};
        size_t held = keyed ? out->live[c] : 0;
        out->live[c] = (uint32_t)max_u64(held, lines.live);
        simd->lossy->restore(&out->planes[c], lines, keyed ? &flags : &none, held,
                             wanted && out->live[c] > wanted ? POSITIONS : wanted);
        bytes += (size_t)(lines.live + lines.wide) * SHEAF_TILES;
    }
}

bool sheaf_read(const simd_ops *simd, const tiling *grid, const lossy_frame *from, size_t number,
                sheaf_reader *reader, sheaf *out, bool whole)
{
    bool is_delta = from->key.data;
    if (number % grid->band_sheaves == 0) {
        size_t band = number / grid->band_sheaves;
        if (!open_band(simd, grid, from->own, is_delta, band, &reader->own) ||
            (reader->own.needs_key && !open_band(simd, grid, from->key, false, band, &reader->key)))
            return false;
    }
    uint32_t keyed = is_delta ? keyed_bits(reader->own.heads) : 0;
    reader->own.heads += is_delta ? sizeof keyed : 0;
    if (reader->own.needs_key) {
        const uint8_t *counts = take_lines(simd, grid, reader, &reader->key);
        if (keyed)
            restore_sheaf(simd, grid, counts, reader->lines[0], 0, 0, out);
    }
    const uint8_t *counts = take_lines(simd, grid, reader, &reader->own);
    restore_sheaf(simd, grid, counts, reader->lines[0], keyed, whole ? POSITIONS : SMOOTH_POSITIONS,
                  out);
    return true;
}

void multipliers_fill(multipliers *scale, uint16_t step, size_t planes)
{
    for (size_t c = 0; c < planes; c++) {
#pragma GCC unroll 64
        for (size_t at = 0; at < POSITIONS; at++) {
            uint64_t exact = step * MULTIPLIER_WEIGHT(c, at / TILE_SIDE, at % TILE_SIDE);
            uint64_t nearest = (exact + (1U << (MULTIPLIER_SHIFT - 1))) >> MULTIPLIER_SHIFT;
            scale->of[c][at] = (uint16_t)max_u64(1, nearest) * 0x10001U;
        }
    }
}
