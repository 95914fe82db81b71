/* Choosing the sizes of a new ring's index, blocks and seats. */
#pragma once

#include "shm/format/layout.h"

/* The size that holds `capacity` steps whatever they contain. */
uint64_t sizing_worst_case(const region_config *config, const pxr_schema *schema, uint32_t streams);

/* The whole blocks that one stream's steps fill at most. It may start one more. */
uint64_t sizing_most_blocks(const region_config *config, const pxr_schema *schema, uint64_t steps);

/* Choose slots, blocks and seats so that the region fits in config->memory. */
int sizing_plan(region_config *config, const pxr_schema *schema, uint32_t streams,
                pxr_error *error);

/* Let a ring with only a capacity use `room`, if it had less where it was made. */
void sizing_enlarge(region_config *config, const pxr_schema *schema, uint64_t room);

/* About the least memory that serves this many writers, with streams= set to match. */
uint64_t sizing_memory_for(const region_config *config, const pxr_schema *schema, uint64_t writers);

/* The fewest bytes that a step can take. */
uint64_t sizing_least_step_bytes(const region_config *config, const pxr_schema *schema);

/* What a ring takes once one writer has filled it, if its frames do not compress. */
uint64_t sizing_full_bytes(const region_config *config, const region_layout *layout,
                           const pxr_schema *schema);
