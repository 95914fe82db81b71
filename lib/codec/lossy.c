/* What a quality means, when a lossy stream needs a new key, and opening lossy pieces. */
#include "lib/codec/lossy.h"

/* Keys cost a little more than the estimate of what they save allows for. */
#define KEY_MARGIN 1.05

/* Measured: libjpeg-turbo's PSNR on the benchmark's cameras. It halves the size of colour planes.
 */
static const struct {
    uint8_t quality;
    uint16_t steps[2]; /* grey, and colour */
} known[] = {{1, {2400, 2400}}, {5, {1600, 1800}}, {10, {900, 1060}}, {20, {510, 610}},
             {30, {380, 460}},  {50, {260, 320}},  {70, {180, 230}},  {80, {132, 178}},
             {90, {80, 122}},   {95, {48, 85}},    {98, {23, 60}},    {100, {6, 46}}};

uint16_t lossy_step(uint32_t quality, const frame_planes *shape)
{
    size_t above = 1;
    while (known[above].quality < quality)
        above++;
    size_t kind = shape->lead * shape->channels > 1;
    uint32_t fall = known[above - 1].steps[kind] - known[above].steps[kind];
    return (uint16_t)(known[above].steps[kind] +
                      fall * (known[above].quality - quality) /
                          (known[above].quality - known[above - 1].quality));
}

/* A key should last while it saves more than it has on average, counting itself as nothing. */
void lossy_note_delta(lossy_state *state, uint64_t saved)
{
    state->saved += saved;
    state->frames++;
    state->is_spent = (double)saved * (state->frames + 1) <= KEY_MARGIN * (double)state->saved;
}

/* A still picture takes a few bytes for each sheaf, and a camera's more. */
static uint64_t least_bytes(size_t frame_bytes, bool likely)
{
    return frame_bytes / (likely ? 128 : 1024);
}

static bool validate(const struct simd_ops *simd, const field *of, piece_bytes piece, bool is_delta)
{
    return of->spec.quality && lossy_is_valid(simd, &of->planes, piece, is_delta);
}

static void decode(decoder *tools, const field *of, piece_bytes piece, const opened_piece *key,
                   uint8_t *frame)
{
    lossy_decode(tools->simd, &of->planes,
                 (lossy_frame){piece, key ? key->piece : (piece_bytes){0}}, frame, false,
                 tools->work);
}

const codec_ops codec_lossy = {
    .name = "lossy", .least_bytes = least_bytes, .validate = validate, .decode = decode};
