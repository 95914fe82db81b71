/* Whether a ring that exists is the one that a process asked for. */
#pragma once

#include "shm/region/mapping.h"

int ring_check_agrees(const pxr_ring *ring, const pxr_schema *schema,
                      const pxr_ring_options *options, pxr_error *error);
