/* Turning a run of stored elements into floats. */
#ifndef PXR_LEARNER_HOST_CONVERT_H
#define PXR_LEARNER_HOST_CONVERT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The tables of means and stds go on repeating for this many entries after their period. */
#define CONVERT_LANES 16

typedef struct conversion {
    uint32_t source_dtype;
    uint32_t output_dtype;
    const float *mean; /* element i uses entry i % period; NULL not to normalise */
    const float *std;
    size_t period; /* never 0 */
    bool avx2;
    bool bypass_cache; /* the caller must then fence, as after delta_stream() */
} conversion;

/* `out` is aligned to its dtype, and `in` to nothing. */
void convert_run(uint8_t *out, const uint8_t *in, size_t count, const conversion *how);

#endif
