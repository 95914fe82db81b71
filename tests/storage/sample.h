/*
 * Steps that check themselves: the action says which stream wrote the step and when, and every
 * other value follows from those two. The golden files hold these values, so they cannot change.
 */
#pragma once

#include <pixring.h>
#include <stdbool.h>

#define SAMPLE_EPISODE 7
#define SAMPLE_STACK 4
#define SAMPLE_METADATA "{\"sample\": true}"

/* What a loader must give for its batches to be checked. */
#define SAMPLE_PARTS                                                                               \
    (PXR_PART_OBS | PXR_PART_ACTION | PXR_PART_EXTRAS | PXR_PART_NEXT_OBS | PXR_PART_REWARD |      \
     PXR_PART_TERMINATED | PXR_PART_TRUNCATED | PXR_PART_INDEX | PXR_PART_FIRST | PXR_PART_STREAM)

enum sample_field { SAMPLE_PIXELS, SAMPLE_VELOCITY, SAMPLE_ACTION, SAMPLE_LOGP, SAMPLE_FIELDS };

/* Stacks of side x side pixels. */
pxr_schema *sample_schema(uint32_t side);
int sample_create(uint32_t side, const pxr_ring_options *options, pxr_ring **ring,
                  pxr_error *error);

float sample_priority(int64_t action);

typedef struct sample_writer {
    pxr_writer *writer;
    uint32_t side;
    uint32_t time;
    bool prioritized;
    uint8_t *pixels;
} sample_writer;

int sample_open(sample_writer *self, pxr_ring *ring, pxr_error *error);
int sample_step(sample_writer *self, pxr_error *error);
void sample_close(sample_writer *self);

/* Open `streams` writers, let them take turns for `steps` steps in all, and close them. */
int sample_fill(pxr_ring *ring, uint32_t streams, uint64_t steps, pxr_error *error);

/* Check every value of the staged batch, and return how many steps it has or an error. */
int sample_check_batch(pxr_ring *ring, pxr_loader *loader, const pxr_batch *batch, int64_t *actions,
                       pxr_error *error);

/*
 * Read and check every step held, which empties a queue, and return how many or an error.
 * `actions`, unless NULL, gets each one's action in the order read: by ticket, or by stream.
 */
int64_t sample_check_all(pxr_ring *ring, uint32_t feed, int64_t *actions, pxr_error *error);
