#include "collector/track.h"

#include "lib/simd/simd.h"

#define PREFETCH_BYTES (8 * KIB)
#define CACHED_BYTES (256 * KIB) /* the largest frame that fits in a core's cache with its copy */
#define INHERITED_ROWS 128

bool track_tools_init(track_tools *self, const pxr_schema *schema, int level)
{
    *self = (track_tools){.fields = schema->fields.items};
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *each = &self->fields[i];
        size_t frame = padded_bytes(each->frame_bytes);
        if (each->chunk_bytes == frame && !each->spec.max_error && each->spec.dtype != PXR_TEXT)
            continue;
        self->split[i] = allocate_frames(each->spec.stack * frame);
        if (!self->split[i])
            return false;
    }
    return encoder_init(&self->codecs, schema, level);
}

void track_tools_free(track_tools *self)
{
    encoder_free(&self->codecs);
    for (size_t i = 0; i < PXR_MAX_FIELDS; i++)
        free(self->split[i]);
}

static size_t padded(const track *self)
{
    return padded_bytes(self->of->frame_bytes);
}

static bool keeps_key(const track *self)
{
    return codec_numbered(self->of->spec.codec)->has_keys;
}

static uint32_t circle(const track *self)
{
    return self->of->spec.stack + 1;
}

/* Each frame of the history starts at a cache line. */
static size_t spacing(const track *self)
{
    return round_up(self->of->frame_bytes, 64);
}

bool track_init(track *self, const field *of)
{
    *self = (track){.of = of};
    self->history = allocate_frames((circle(self) + keeps_key(self)) * spacing(self));
    self->settled = of->spec.quality ? settled_allocate(of, 2 * (size_t)of->spec.stack) : NULL;
    return self->history && (self->settled || !of->spec.quality);
}

void track_free(track *self)
{
    free(self->history);
    free(self->settled);
}

static uint8_t *key_frame(const track *self)
{
    return self->history + circle(self) * spacing(self);
}

static uint8_t *last_frame(const track *self, uint32_t index)
{
    return self->history + (self->oldest + index) % circle(self) * spacing(self);
}

static const uint8_t *incoming_frame(const track *self, uint32_t index)
{
    return self->incoming + index * padded(self);
}

void track_receive(track *self, track_tools *tools, const uint8_t *observation,
                   const settled_frame *carried)
{
    uint8_t *split = tools->split[self->of - tools->fields];
    tools->split_for[self->of - tools->fields] = self;
    self->tools = tools;
    self->observation = observation;
    self->carried = carried;
    self->incoming = split ? split : observation;
    self->shifted = false;
    for (uint32_t i = 0; split && i < self->of->spec.stack; i++) {
        uint8_t *frame = split + i * padded(self);
        if (observation)
            field_take_frame(self->of, observation, i, frame);
        else
            memset(frame, 0, padded(self));
        if (self->of->spec.max_error)
            tools->codecs.simd->coarsen(frame, self->of->frame_bytes,
                                        pxr_dtype_size(self->of->spec.dtype),
                                        self->of->spec.max_error);
    }
}

bool track_matches(const track *self, uint32_t by)
{
    uint32_t count = self->of->spec.stack - by;
    size_t part = by && count ? (uint32_t)min_u64(padded(self), PREFETCH_BYTES) / count : 0;
    for (uint32_t i = 0; i < count; i++) {
        /* The newest frame is fetched meanwhile, in parts, because all at once stalls. */
        prefetch_bytes(incoming_frame(self, count) + i * part, part);
        if (memcmp(incoming_frame(self, i), last_frame(self, i + by), padded(self)) != 0)
            return false;
    }
    return true;
}

/* A frame, or a lossy piece. With no data, nothing can refer to it. */
static void set_key(track *self, piece_bytes key, extent at)
{
    if (key.data)
        memcpy(key_frame(self), key.data, key.bytes);
    self->key_bytes = key.bytes;
    self->key_at = key.data ? at : (extent){0};
}

/* For frame `index` of the incoming observation, or of the last. */
static settling settling_of(const track *self, const uint8_t *frame, bool incoming, uint32_t index)
{
    if (!incoming)
        return (settling){frame, &self->settled[index], NULL};
    return (settling){frame, self->carried ? &self->carried[index] : NULL,
                      &self->settled[self->of->spec.stack + index]};
}

static bool store_frame(track *self, track_tools *tools, stream *out, const uint8_t *frame,
                        bool incoming, uint32_t index, frame_ref *stored)
{
    const codec_ops *codec = codec_numbered(self->of->spec.codec);
    const uint8_t *key = self->key_at.length ? key_frame(self) : NULL;
    piece_bytes as_key = {frame, padded(self)};
    encoded next = self->settled
                       ? settle(&tools->codecs, &self->state.lossy, self->of,
                                settling_of(self, frame, incoming, index),
                                (piece_bytes){key, self->key_bytes}, &as_key)
                       : codec->encode(&tools->codecs, &self->state, self->of, frame, key);
    extent at = {.length = next.length};
    if (!stream_append(out, next.data, extent_bytes(at), &at.offset))
        return false;
    *stored = next.is_delta ? (frame_ref){self->key_at, at} : (frame_ref){.key = at};
    if (next.keeps_key || !codec->has_keys)
        return true;
    set_key(self, as_key, at);
    if (codec->note_key)
        codec->note_key(&self->state, self->of);
    return true;
}

static bool store_text(track *self, track_tools *tools, stream *out, bool incoming,
                       row_frames *stored)
{
    const uint8_t *text = incoming ? incoming_frame(self, 0) : last_frame(self, 0);
    bool repeats = self->text_at.key.length && (!incoming || track_matches(self, 0));
    if (!repeats && !store_frame(self, tools, out, text, incoming, 0, &self->text_at))
        return false;
    self->shifted = false; /* so that accepting it copies it */
    *stored = (row_frames){.newest = self->text_at};
    return true;
}

/* Into the circle's free place, so that the last observation is still whole. */
static void remember_newest(const track *self)
{
    uint32_t stack = self->of->spec.stack;
    memcpy(last_frame(self, stack), incoming_frame(self, stack - 1), padded(self));
}

bool track_store(track *self, track_tools *tools, stream *out, bool incoming, row_frames *stored)
{
    if (self->of->spec.dtype == PXR_TEXT)
        return store_text(self, tools, out, incoming, stored);
    frame_ref frames[PXR_MAX_STACK];
    uint32_t newest = self->of->spec.stack - 1;
    bool shifts = incoming && self->shifted;
    uint32_t first = shifts ? newest : 0;
    /* A plain copy fetches a frame faster than an encoder does, and leaves it aligned. */
    bool copies_first = shifts && padded(self) <= CACHED_BYTES;
    if (copies_first)
        remember_newest(self);
    for (uint32_t i = first; i <= newest; i++) {
        const uint8_t *frame = incoming && !copies_first ? incoming_frame(self, i)
                                                         : last_frame(self, i + copies_first);
        if (!store_frame(self, tools, out, frame, incoming, i,
                         i == newest ? &stored->newest : &frames[i]))
            return false;
    }
    if (shifts && !copies_first)
        remember_newest(self);
    stored->older = 0;
    if (first == newest)
        return true;
    bool fits = stream_append(out, frames, newest * sizeof *frames, &stored->older);
    stored->older++;
    return fits;
}

/* The frames that are dropped give their memory to the next that come in. */
static void accept_settled(track *self)
{
    uint32_t stack = self->of->spec.stack;
    settled_frame *last = self->settled;
    for (uint32_t i = 0; i < stack; i++) {
        settled_frame *from = self->shifted && i + 1 < stack ? &last[i + 1] : &last[stack + i];
        settled_frame dropped = last[i];
        last[i] = *from;
        *from = dropped;
    }
}

void track_accept(track *self)
{
    if (self->settled)
        accept_settled(self);
    if (self->shifted) {
        self->oldest = (self->oldest + 1) % circle(self);
        return;
    }
    if (self->tools->split_for[self->of - self->tools->fields] != self)
        track_receive(self, self->tools, self->observation, self->carried);
    for (uint32_t i = 0; i < self->of->spec.stack; i++)
        memcpy(last_frame(self, i), incoming_frame(self, i), padded(self));
}

void track_forget(track *self, uint32_t offset)
{
    if (self->key_at.offset >= offset)
        self->key_at = (extent){0};
    if (max_u64(self->text_at.key.offset, self->text_at.delta.offset) >= offset)
        self->text_at = (frame_ref){0};
}

/* With no idea of what frames usually cost, a codec would soon find the key too dear. */
static void inherit_costs(track *self, const block_view *view, uint32_t number, uint32_t rows)
{
    uint32_t count = (uint32_t)min_u64(rows, INHERITED_ROWS);
    uint64_t bytes = 0;
    extent last = {0};
    for (uint32_t row = rows - count; row < rows; row++) {
        row_frames stored;
        view_field(view, row, number, &stored, sizeof stored);
        last = stored.newest.delta.length ? stored.newest.delta : stored.newest.key;
        bytes += extent_bytes(last);
    }
    self->state.choice.packs = length_tag(last.length) == TAG_PACKED;
    self->state.delta = (delta_state){.usual_cost = (double)bytes / count, .frames_seen = count};
}

void track_inherit(track *self, unpacker *reader, const block_view *view, uint32_t number,
                   uint32_t rows)
{
    frame_ref frames[PXR_MAX_STACK];
    if (!keeps_key(self) || !view_frames(view, rows - 1, number, self->of, frames))
        return;
    extent key = frames[self->of->spec.stack - 1].key;
    opened_piece found = unpack_key(reader, view, self->of, key);
    if (!found.frame || found.is_lossy != (self->settled != NULL))
        return;
    set_key(self, found.is_lossy ? found.piece : (piece_bytes){found.frame, padded(self)}, key);
    inherit_costs(self, view, number, rows);
}
