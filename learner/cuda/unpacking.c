#include "learner/cuda/unpacking.h"

#include "lib/codec/delta.h"
#include "lib/codec/packed.h"
#include "lib/codec/piece.h"
#include "lib/codec/sheaves.h"
#include "lib/error.h"

#define CACHE_LINE_BYTES 128
/* Jobs and descriptors count 8-byte words in 32 bits. */
#define REACH (8ULL << 32)
#define MOST_BLOCKS INT32_MAX

/* As a record's `key_is_packed`: it has a job, and its `key` is now where its frame will be. */
#define HAS_JOB UINT32_MAX

_Static_assert(ADDS_LEFT == MODE_LEFT && ADDS_UP == MODE_UP && ADDS_PLANE == MODE_PLANE &&
                   sizeof(packed_header) == 8 && offsetof(packed_header, max_error) == 4 &&
                   sizeof(lossy_header) == 4 && PACKED_BAND_BYTES <= BAND_ROOM,
               "the kernels read the same format");
_Static_assert(PXR_MAX_STEP <= (1ULL << 32) / 2 / TILE_SIDE,
               "the pixels of two rows of tiles are counted in 32 bits, however wide");
_Static_assert(sizeof(band_job) >= BAND_SLACK, "the jobs follow every piece, and are its slack");

static size_t frame_bytes_of(const staged_output *output)
{
    return output->shape.frame_elements * pxr_dtype_size(output->shape.source_dtype);
}

static uint64_t frames_to_visit(const staged_output *output)
{
    return output->has_packed ? output->count * output->shape.stack : 0;
}

unpacking unpacking_measure(const uint8_t *staged, size_t bytes, const staged_output *outputs,
                            uint32_t count)
{
    uint64_t most_jobs[PASSES] = {0};
    uint64_t rank_bytes = 0;
    for (const staged_output *output = outputs; output < outputs + count; output++) {
        for (uint64_t i = 0; i < frames_to_visit(output); i++) {
            const frame_descriptor *frame = (const frame_descriptor *)(staged + output->offset) + i;
            if (frame->ranks != KEY_IS_PACKED)
                continue;
            const packed_record *record = (const packed_record *)(staged + 8 * (size_t)frame->key);
            most_jobs[record->is_lossy ? PASS_LOSSY : PASS_KEYS]++;
            most_jobs[PASS_DELTAS] += !record->is_lossy && record->key_is_packed;
            rank_bytes += frame->delta ? delta_bitmap_bytes(frame_bytes_of(output)) : 0;
        }
    }
    unpacking self = {.ranks = round_up(bytes, 8)};
    uint64_t end = self.ranks + rank_bytes;
    for (size_t pass = 0; pass < PASSES; pass++) {
        self.passes[pass].jobs = end;
        end += most_jobs[pass] * sizeof(band_job);
    }
    self.sent = end > self.ranks ? end : bytes;
    self.frames = round_up(self.sent, CACHE_LINE_BYTES);
    return self;
}

static packed_record *record_at(uint8_t *staged, uint32_t word)
{
    return (packed_record *)(staged + 8 * (size_t)word);
}

static band_job job_for(const packed_record *record, uint8_t *staged)
{
    const frame_planes *shape = &record->shape;
    band_job job = {.data = record->data,
                    .bytes = record->bytes,
                    .lead = shape->lead,
                    .pixels = shape->pixels,
                    .width = shape->width,
                    .channels = make_divider(shape->channels)};
    if (record->is_lossy) {
        tiling grid = tiling_of(shape);
        job.bands = (uint32_t)grid.table.bands;
        job.sheaves = (uint32_t)grid.sheaves;
        job.tiles_across = make_divider((uint32_t)grid.across);
        job.key = record->key ? record_at(staged, record->key)->data : 0;
        job.key_bytes = record->key ? record_at(staged, record->key)->bytes : 0;
    } else {
        job.bands = (uint32_t)packed_bands(shape, shape->band_rows).bands;
        job.size = shape->size;
        job.band_rows = shape->band_rows;
        job.key = record->key_is_packed ? record_at(staged, record->key)->key : record->key;
    }
    return job;
}

/* The word where the record's frame will be. A packed key must have had its turn. */
static uint32_t need_frame(unpacking *self, uint8_t *staged, packed_record *record)
{
    if (record->key_is_packed == HAS_JOB)
        return record->key;
    struct pass *pass = &self->passes[record->is_lossy        ? PASS_LOSSY
                                      : record->key_is_packed ? PASS_DELTAS
                                                              : PASS_KEYS];
    band_job *job = (band_job *)(staged + pass->jobs) + pass->count++;
    *job = job_for(record, staged);
    job->out = (uint32_t)(self->frames / 8);
    pass->bands = (uint32_t)max_u64(pass->bands, job->bands);
    /* With slack of its own: as a key, it is read past its end while the next one is written. */
    self->end = self->frames + packed_frame_bytes(&record->shape) + BAND_SLACK;
    self->frames = round_up(self->end, CACHE_LINE_BYTES);
    record->key_is_packed = HAS_JOB;
    return record->key = job->out;
}

static void redirect(unpacking *self, uint8_t *staged, frame_descriptor *frame, size_t frame_bytes)
{
    packed_record *record = record_at(staged, frame->key);
    if (!record->is_lossy && record->key_is_packed && record->key_is_packed != HAS_JOB)
        need_frame(self, staged, record_at(staged, record->key));
    frame->key = need_frame(self, staged, record);
    /* KEY_IS_PACKED took the place of a word delta's ranks. */
    frame->ranks = frame->delta ? (uint32_t)(self->ranks / 8) : 0;
    if (frame->delta) {
        delta_ranks((uint32_t *)(staged + self->ranks), staged + 8 * (size_t)frame->delta,
                    frame_bytes);
        self->ranks += delta_bitmap_bytes(frame_bytes);
    }
}

int unpacking_plan(unpacking *self, uint8_t *staged, const staged_output *outputs, uint32_t count,
                   pxr_error *error)
{
    for (const staged_output *output = outputs; output < outputs + count; output++) {
        for (uint64_t i = 0; i < frames_to_visit(output); i++) {
            frame_descriptor *frame = (frame_descriptor *)(staged + output->offset) + i;
            if (frame->ranks == KEY_IS_PACKED)
                redirect(self, staged, frame, frame_bytes_of(output));
        }
    }
    if (self->end > REACH)
        return fail(error, -EINVAL,
                    "this batch needs %s on the GPU once its frames are decoded, past the limit of "
                    "%s. Use smaller batches.",
                    SIZE_TEXT(self->end), SIZE_TEXT(REACH));
    return 0;
}

cuda_result unpacking_launch(const unpacking *self, const kernels *code, cuda_address twin,
                             cuda_stream stream)
{
    cuda_result result = 0;
    for (size_t number = 0; number < PASSES; number++) {
        const struct pass *pass = &self->passes[number];
        cuda_function kernel = code->functions[number == PASS_LOSSY ? KERNEL_LOSSY : KERNEL_UNPACK];
        for (uint64_t first = 0, jobs; first < pass->count && !result; first += jobs) {
            jobs = min_u64(pass->count - first, MOST_BLOCKS / pass->bands);
            band_arguments a = {twin, twin + pass->jobs + first * sizeof(band_job),
                                make_divider(pass->bands)};
            result = driver.launch(kernel, (unsigned)jobs * pass->bands, 1, 1, BAND_THREADS, 1, 1,
                                   0, stream, (void *[]){&a}, NULL);
        }
    }
    return result;
}
