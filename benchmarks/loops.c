/* The benchmark's loops through the C interface, on a ring of one observation and one action. */
#include <pixring.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

/* Step of sides/recordings.py. */
typedef struct recorded_step {
    uint64_t number;
    const void *obs, *action, *next_obs;
    uint64_t first, done;
} recorded_step;

EXPORTED void *loops_loader(pxr_ring *ring, uint32_t batch_size)
{
    pxr_read_options read = PXR_READ_OPTIONS_INIT;
    read.batch_size = batch_size;
    read.parts =
        PXR_PART_OBS | PXR_PART_ACTION | PXR_PART_NEXT_OBS | PXR_PART_REWARD | PXR_PART_TERMINATED;
    pxr_loader *loader = NULL;
    return pxr_loader_open(ring, &read, &loader, NULL) == 0 ? loader : NULL;
}

/* `buffers` are in the order of the parts. */
EXPORTED int loops_sample(pxr_loader *loader, void *const *buffers, uint32_t batches)
{
    pxr_batch batch = PXR_BATCH_INIT;
    int code = 0;
    while (batches-- && code >= 0) {
        code = pxr_loader_next(loader, 1.0, &batch, NULL);
        code = code < 0 ? code : pxr_loader_expand(loader, buffers, NULL, NULL);
    }
    return code;
}

EXPORTED int loops_write(pxr_writer *writer, const recorded_step *steps, uint32_t count)
{
    pxr_step step = PXR_STEP_INIT;
    int code = 0;
    for (const recorded_step *at = steps; at < steps + count && code >= 0; at++) {
        if (at->first)
            code = pxr_writer_reset(writer, (const void *[]){at->obs, NULL}, PXR_FOREVER, NULL);
        step.values = (const void *[]){at->next_obs, at->action};
        step.reward = (float)at->number;
        step.terminated = at->done != 0;
        code = code < 0 ? code : pxr_writer_step(writer, &step, PXR_FOREVER, NULL, NULL);
    }
    return code;
}
