/* What both back ends need to know about an expand_shape. */
#pragma once

#include "learner/staged.h"

#include <pixring.h>

static inline size_t shape_elements(const expand_shape *shape)
{
    return (size_t)shape->stack * shape->frame_elements;
}

static inline size_t shape_output_size(const expand_shape *shape)
{
    return pxr_dtype_size(shape->convert ? shape->output_dtype : shape->source_dtype);
}

/* The same mapping, without the steps that move nothing or that undo each other. */
static inline expand_shape shape_simplified(expand_shape shape)
{
    if (shape.stack == 1)
        shape.chunk = shape.frame_elements;
    /* Frames interleaved as channels, then moved to the front, are frames stacked in front. */
    if (shape.channels_first && shape.lead == 1 && shape.channels == shape.chunk * shape.stack) {
        shape.lead = shape.stack;
        shape.channels = shape.chunk;
        shape.chunk = shape.frame_elements;
    }
    if (shape.channels == 1)
        shape.channels_first = 0;
    if (!shape.convert)
        shape.norm_count = 0;
    return shape;
}
