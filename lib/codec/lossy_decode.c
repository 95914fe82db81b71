/* A sheaf goes from its bits to its pixels before the next begins, within the nearest cache. */
#include "lib/codec/sheaves.h"

typedef struct decoding {
    multipliers scale;
    sheaf coefficients;
    spare_strips spare;
    sheaf_reader reader;
} decoding;

size_t lossy_decoding_bytes(void)
{
    return sizeof(decoding);
}

bool lossy_decode(const simd_ops *simd, const frame_planes *shape, lossy_frame from, uint8_t *frame,
                  bool bypass_cache, uint8_t *work)
{
    decoding *self = (decoding *)work;
    tiling grid = tiling_of(shape);
    lossy_header header;
    if (!lossy_header_is_valid(shape, from.own))
        return false;
    memcpy(&header, from.own.data, sizeof header);
    multipliers_fill(&self->scale, header.step, grid.planes);
    for (size_t number = 0; number < grid.sheaves; number++) {
        canvas to = sheaf_canvas(&grid, number, frame, &self->spare);
        to.bypass_cache &= bypass_cache;
        if (!sheaf_read(simd, &grid, &from, number, &self->reader, &self->coefficients, false))
            return false;
        simd->lossy->paint(&to, &self->coefficients, &self->scale);
        if (to.has_spare)
            spare_strips_put(&grid, number, frame, &to);
    }
    return true;
}
