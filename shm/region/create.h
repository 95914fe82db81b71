/* From a ring's options to its geometry. */
#pragma once

#include "shm/format/layout.h"

int replay_ratio_check(double ratio, uint32_t mode, pxr_error *error);

/* Copy the options that a user gave, and check them. */
int ring_import_options(const pxr_schema *schema, const pxr_ring_options *given,
                        pxr_ring_options *options, pxr_error *error);

int ring_plan(region_config *config, const pxr_schema *schema, const pxr_ring_options *options,
              pxr_error *error);

/* pxr_ring_create(), with the memory of a new ring whose options give no size. */
int ring_obtain(const pxr_schema *schema, const pxr_ring_options *given, uint64_t usual_memory,
                pxr_ring **ring, pxr_error *error);
