/*
 * All planes are decoded side by side, a strip at a time. So every step but the last stays in the
 * nearest cache, and the waits for the piece and the output overlap with work.
 */
#include "lib/codec/packed.h"

#include <string.h>

/* A strip has at most this many values of each plane, or this many rows if that is more. */
#define STRIP_VALUES 4096
#define STRIP_ROWS 4

_Static_assert(PACKING_SLACK <= PIECE_SLACK, "the loops stay within a piece's slack");

typedef struct plane_reader {
    run_reader runs[2];
    unsigned mode;
} plane_reader;

/* The work memory: a plane_reader for each plane, and then these parts at these offsets. */
typedef struct layout {
    size_t run; /* these three count values */
    size_t strip;
    size_t history; /* what a window keeps of the strips before, to predict from */
    size_t window_bytes;
    size_t windows;
    size_t scratch[2];
    size_t tables;
    size_t bytes;
} layout;

static layout layout_of(const frame_planes *shape, size_t pixels)
{
    size_t planes = packed_planes(shape);
    layout l = {.run = round_up(pixels, RUN_UNIT),
                .history = round_up((size_t)shape->width + 1, RUN_UNIT),
                .windows = round_up(planes * sizeof(plane_reader), 64)};
    /* The room is for the longest strip, so that fewer pixels never need more. */
    size_t most = round_up(max_u64(STRIP_VALUES, (size_t)STRIP_ROWS * shape->width), RUN_UNIT);
    size_t strips = max_u64((l.run + most - 1) / most, 1);
    l.strip = round_up((l.run + strips - 1) / strips, RUN_UNIT);
    most = min_u64(most, l.run);
    l.window_bytes = (l.history + most) * shape->size;
    size_t scratch_bytes = shape->size * run_read_room(most * shape->channels);
    l.scratch[0] = l.windows + planes * l.window_bytes;
    l.scratch[1] = l.scratch[0] + scratch_bytes;
    l.tables = l.scratch[1] + scratch_bytes;
    l.bytes =
        round_up(l.tables + planes * shape->size * run_tables_bytes(l.run) + PACKING_SLACK, 64);
    return l;
}

size_t packed_work_bytes(const frame_planes *shape)
{
    return layout_of(shape, shape->pixels).bytes;
}

/* The worst is many planes of one row, of 257 bytes. None of several has fewer than 256. */
size_t packed_most_work_bytes(size_t frame_bytes)
{
    return round_up(6 * frame_bytes + 2 * KIB, 64);
}

static bool read_header(const frame_planes *shape, piece_bytes piece, packed_header *header)
{
    if (piece.bytes < sizeof *header)
        return false;
    memcpy(header, piece.data, sizeof *header);
    return (size_t)header->band_rows * shape->width < shape->pixels &&
           header->shift < packed_values(shape);
}

/* Of a band with so many pixels. With no `readers` and `tables`, the planes are only checked. */
static bool open_planes(const simd_ops *simd, const frame_planes *shape, byte_reader from,
                        size_t pixels, plane_reader *readers, uint8_t *tables)
{
    size_t run = round_up(pixels, RUN_UNIT);
    for (size_t number = 0; number < packed_planes(shape); number++) {
        plane_reader unused;
        plane_reader *plane = readers ? &readers[number] : &unused;
        const uint8_t *mode = reader_take(&from, 1);
        if (!mode || *mode >= (number ? PACKED_MODES : MODE_PLANE))
            return false;
        plane->mode = *mode;
        for (size_t i = 0; i < shape->size; i++) {
            if (!run_open(simd, &from, run, tables, &plane->runs[i]))
                return false;
            tables = tables ? tables + run_tables_bytes(run) : NULL;
        }
    }
    return from.at == from.end;
}

bool packed_is_valid(const simd_ops *simd, const frame_planes *shape, const uint8_t *data,
                     size_t bytes)
{
    packed_header header;
    piece_bytes piece = {data, bytes};
    if (!read_header(shape, piece, &header))
        return false;
    size_t each = packed_band_pixels(shape, header.band_rows);
    band_table table = packed_bands(shape, header.band_rows);
    for (size_t band = 0; band < table.bands; band++) {
        if (!open_planes(simd, shape, band_find(piece, table, band),
                         min_u64(each, shape->pixels - band * each), NULL, NULL))
            return false;
    }
    return true;
}

typedef struct decoding {
    const simd_ops *simd;
    const frame_planes *shape;
    layout parts;
    uint8_t *work;
    uint8_t *frame;
    scrolled_key key;
    size_t band_rows;
    bool as_planes;
} decoding;

static uint8_t *window_of(const decoding *self, size_t plane)
{
    return self->work + self->parts.windows + plane * self->parts.window_bytes;
}

/* Sum the residuals of a first row along it, in a window that is about to be overwritten. */
static void sum_first_row(const packing_ops *ops, plane_view window, residuals rest, size_t begin)
{
    window.mode = MODE_LEFT;
    ops->restore(&window, rest, begin, begin + round_up(window.width, RUN_UNIT));
    window.mode = 0;
    ops->predict(rest, &window, begin, begin + window.width);
}

/* Put the plane's `count` values from `begin` of the band on into its window. */
static void restore_strip(const decoding *self, size_t number, size_t begin, size_t count)
{
    const layout *l = &self->parts;
    plane_reader *reader = (plane_reader *)self->work + number;
    plane_view plane = {window_of(self, number), number ? window_of(self, number - 1) : NULL,
                        l->history + count,      self->shape->width,
                        self->shape->size,       reader->mode};
    if (begin)
        memcpy(plane.values, plane.values + l->strip * plane.size, l->history * plane.size);
    else
        memset(plane.values, 0, l->history * plane.size);
    residuals rest = {{NULL}};
    for (size_t i = 0; i < plane.size; i++) {
        rest.bytes[i] = self->work + l->scratch[0] + i * run_read_room(l->strip);
        run_read(self->simd, &reader->runs[i], rest.bytes[i], count, self->work + l->scratch[1]);
    }
    if (!begin && first_row_differs(self->band_rows, plane.mode))
        sum_first_row(self->simd->packing, plane, rest, l->history);
    self->simd->packing->restore(&plane, rest, l->history, plane.count);
}

/* To the bytes from `at` on of `frame`, with the key that lies under it. */
static void add_key(const decoding *self, const scrolled_key *key, uint8_t *frame, size_t at,
                    const uint8_t *values, size_t bytes)
{
    key_rule rule;
    for (size_t done = 0, part; done < bytes; done += part) {
        part = scrolled_part(key, at + done, bytes - done, &rule);
        self->simd->packing->add(frame + at + done, values + done, part, self->shape->size, &rule);
    }
}

static void write_planes(const decoding *self, size_t begin, size_t pixels)
{
    size_t size = self->shape->size;
    size_t channels = self->shape->channels;
    scrolled_key key = {self->key.rule, self->key.shift / channels, self->key.bytes / channels};
    for (size_t c = 0; c < channels; c++) {
        key.rule.key = self->key.rule.key ? self->key.rule.key + c * key.bytes : NULL;
        add_key(self, &key, self->frame + c * key.bytes, begin * size,
                window_of(self, c) + self->parts.history * size, pixels * size);
    }
}

/* Write those pixels of one lead, from the windows of its channels. */
static void write_strip(const decoding *self, size_t lead, size_t begin, size_t pixels)
{
    const frame_planes *shape = self->shape;
    const packing_ops *ops = self->simd->packing;
    size_t stride = self->parts.window_bytes;
    size_t at = (lead * shape->pixels + begin) * shape->channels * shape->size;
    size_t bytes = pixels * shape->channels * shape->size;
    const uint8_t *values =
        window_of(self, lead * shape->channels) + self->parts.history * shape->size;
    uint8_t *joined = self->work + self->parts.scratch[0];
    key_rule rule;
    if (packed_is_rgb(self->simd, shape, pixels)) {
        if (scrolled_part(&self->key, at, bytes, &rule) == bytes) {
            ops->add_rgb(self->frame + at, values, stride, pixels, &rule);
            return;
        }
        ops->add_rgb(joined, values, stride, pixels, &(key_rule){.factor = 1});
        values = joined;
    } else if (shape->channels > 1) {
        uint8_t *planes = self->work + self->parts.scratch[1];
        for (size_t c = 0; c < shape->channels; c++)
            memcpy(planes + c * pixels * shape->size, values + c * stride, pixels * shape->size);
        self->simd->transpose(joined, planes, shape->channels, pixels, shape->size);
        values = joined;
    }
    add_key(self, &self->key, self->frame, at, values, bytes);
}

/* The band that starts at pixel `first`, whose planes are open. */
static void decode_band(const decoding *self, size_t first, size_t band_pixels)
{
    const frame_planes *shape = self->shape;
    for (size_t begin = 0; begin < band_pixels; begin += self->parts.strip) {
        size_t pixels = min_u64(band_pixels - begin, self->parts.strip);
        for (size_t lead = 0; lead < shape->lead; lead++) {
            for (size_t c = 0; c < shape->channels; c++)
                restore_strip(self, lead * shape->channels + c, begin, round_up(pixels, RUN_UNIT));
            if (self->as_planes)
                write_planes(self, first + begin, pixels);
            else
                write_strip(self, lead, first + begin, pixels);
        }
    }
}

bool packed_decode(const simd_ops *simd, const frame_planes *shape, const uint8_t *data,
                   size_t bytes, packed_target to, uint8_t *work)
{
    packed_header header;
    piece_bytes piece = {data, bytes};
    if (!read_header(shape, piece, &header))
        return false;
    size_t each = packed_band_pixels(shape, header.band_rows);
    band_table table = packed_bands(shape, header.band_rows);
    scrolled_key key = {{to.key, (uint16_t)(2 * header.max_error + 1), to.bypass_cache},
                        (size_t)header.shift * shape->size,
                        packed_frame_bytes(shape)};
    decoding self = {simd,     shape, layout_of(shape, each), work,
                     to.frame, key,   header.band_rows,       to.as_planes};
    for (size_t band = 0; band < table.bands; band++) {
        size_t pixels = min_u64(each, shape->pixels - band * each);
        if (!open_planes(simd, shape, band_find(piece, table, band), pixels, (plane_reader *)work,
                         work + self.parts.tables))
            return false;
        decode_band(&self, band * each, pixels);
    }
    return true;
}
