/* The options that make images inexact. Each is a ring's, or a field's own, and 0 is off. */
#pragma once

#include "lib/schema.h"

typedef enum loss { LOSS_MAX_ERROR, LOSS_QUALITY, LOSSES } loss;

static inline const char *loss_name(loss kind)
{
    return kind == LOSS_QUALITY ? "quality" : "max_error";
}

/* The option's member, in any struct that has both. */
#define LOSS_IN(settings, kind)                                                                    \
    (*((kind) == LOSS_QUALITY ? &(settings)->quality : &(settings)->max_error))

/* What the field gets, in a ring that has `of_ring`. */
static inline uint32_t field_setting(const field *of, loss kind, uint32_t of_ring)
{
    return kind == LOSS_QUALITY ? field_quality(of, of_ring) : field_max_error(of, of_ring);
}
