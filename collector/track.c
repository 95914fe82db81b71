#include "collector/track.h"

#include "lib/cpu.h"
#include "lib/delta.h"

#include <math.h>

/* The usual cost of a frame is averaged over about this many. */
#define COST_MEMORY 200

/* It starts as if this many had been free, so that a poor first key does not set the standard. */
#define COST_PRIOR 8

/* A key is replaced once it has cost this share of a new one, over the usual cost. */
#define KEY_REGRET 0.15

#define PREFETCH_BYTES (8 * KIB)

static uint8_t *allocate_frames(size_t bytes)
{
    bytes = round_up(bytes + DELTA_SLACK, 64);
    uint8_t *frames = aligned_alloc(64, bytes);
    return frames ? memset(frames, 0, bytes) : NULL;
}

bool encoder_init(encoder *self, const ring_facts *facts, const pxr_schema *schema)
{
    size_t largest = 0;
    for (size_t i = 0; i < schema->fields.count; i++)
        largest = max_u64(largest, schema->fields.items[i].frame_bytes);
    *self = (encoder){.codec = facts->codec, .avx2 = cpu_use_avx2()};
    if (largest == 0 || facts->codec == PXR_CODEC_RAW)
        return true;
    self->delta = allocate_frames(delta_max_bytes(largest));
    if (facts->codec == PXR_CODEC_DELTA)
        return self->delta;
    self->packed = allocate_frames(delta_padded_bytes(largest));
    self->zstd = compressor_create(facts->level, delta_padded_bytes(largest));
    return self->delta && self->packed && self->zstd;
}

void encoder_free(encoder *self)
{
    compressor_free(self->zstd);
    free(self->delta);
    free(self->packed);
}

bool track_init(track *self, const field *of)
{
    *self =
        (track){.of = of, .padded = delta_padded_bytes(of->frame_bytes), .frames_seen = COST_PRIOR};
    bool usable_in_place = of->chunk_bytes == self->padded;
    self->history = allocate_frames(of->spec.stack * self->padded);
    self->key = allocate_frames(self->padded);
    self->split = usable_in_place ? NULL : allocate_frames(of->spec.stack * self->padded);
    return self->history && self->key && (usable_in_place || self->split);
}

void track_free(track *self)
{
    free(self->history);
    free(self->key);
    free(self->split);
}

static uint8_t *last_frame(const track *self, uint32_t index)
{
    return self->history + (self->oldest + index) % self->of->spec.stack * self->padded;
}

static const uint8_t *incoming_frame(const track *self, uint32_t index)
{
    return self->incoming + index * self->padded;
}

void track_receive(track *self, const uint8_t *observation)
{
    self->incoming = self->split ? self->split : observation;
    self->shifted = false;
    /* The newest frame is fetched while the older ones are compared. */
    prefetch_bytes(observation + self->of->bytes - self->of->frame_bytes,
                   min_u64(self->of->frame_bytes, PREFETCH_BYTES));
    for (uint32_t i = 0; self->split && i < self->of->spec.stack; i++)
        field_take_frame(self->of, observation, i, self->split + i * self->padded);
}

bool track_matches(const track *self, uint32_t by)
{
    for (uint32_t i = 0; i + by < self->of->spec.stack; i++) {
        if (memcmp(incoming_frame(self, i), last_frame(self, i + by), self->padded) != 0)
            return false;
    }
    return true;
}

/* Store a key frame or a delta, compressed if that helps. */
static bool append(stream *out, encoder *tools, const uint8_t *data, size_t bytes, extent *at)
{
    size_t packed = tools->zstd ? compress_piece(tools->zstd, tools->packed, data, bytes) : 0;
    at->length = (uint32_t)(packed ? packed | EXTENT_COMPRESSED : bytes);
    return stream_append(out, packed ? tools->packed : data, extent_bytes(*at), &at->offset);
}

/*
 * Deltas grow as the picture drifts, jump when it changes, and are all large if the key was a
 * flash. Adding up what they cost above the usual tells all three from a single odd frame.
 */
static bool key_still_pays(track *self, size_t delta_bytes)
{
    self->regret = fmax(0, self->regret + (double)delta_bytes - self->usual_cost);
    return delta_bytes < self->padded && self->regret <= KEY_REGRET * (double)self->padded;
}

static void note_cost(track *self, size_t bytes)
{
    self->frames_seen += self->frames_seen < COST_MEMORY;
    self->usual_cost += ((double)bytes - self->usual_cost) / self->frames_seen;
}

static bool store_frame(track *self, encoder *tools, stream *out, const uint8_t *frame,
                        frame_ref *stored)
{
    if (self->key_at.length) {
        size_t bytes = delta_encode(tools->delta, frame, self->key, self->padded, tools->avx2);
        if (key_still_pays(self, bytes)) {
            note_cost(self, bytes);
            stored->key = self->key_at;
            return append(out, tools, tools->delta, bytes, &stored->delta);
        }
    }
    stored->delta = (extent){0};
    if (!append(out, tools, frame, self->padded, &stored->key))
        return false;
    if (tools->codec != PXR_CODEC_RAW) {
        memcpy(self->key, frame, self->padded);
        self->key_at = stored->key;
        self->regret = 0;
        note_cost(self, self->padded);
    }
    return true;
}

bool track_store(track *self, encoder *tools, stream *out, bool incoming, row_frames *stored)
{
    frame_ref frames[PXR_MAX_STACK];
    uint32_t newest = self->of->spec.stack - 1;
    uint32_t first = incoming && self->shifted ? newest : 0;
    for (uint32_t i = first; i <= newest; i++) {
        const uint8_t *frame = incoming ? incoming_frame(self, i) : last_frame(self, i);
        if (!store_frame(self, tools, out, frame, i == newest ? &stored->newest : &frames[i]))
            return false;
    }
    stored->older = 0;
    if (first == newest)
        return true;
    bool fits = stream_append(out, frames, newest * sizeof *frames, &stored->older);
    stored->older++;
    return fits;
}

void track_accept(track *self)
{
    uint32_t stack = self->of->spec.stack;
    if (self->shifted) {
        memcpy(last_frame(self, 0), incoming_frame(self, stack - 1), self->padded);
        self->oldest = (self->oldest + 1) % stack;
    } else {
        memcpy(self->history, self->incoming, stack * self->padded);
        self->oldest = 0;
    }
}

void track_forget(track *self, uint32_t offset)
{
    if (self->key_at.offset >= offset)
        self->key_at = (extent){0};
}
