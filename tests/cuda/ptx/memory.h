/* What the machine tells the checks of memory. */
#pragma once

#include "tests/cuda/ptx/code.h"

void memory_begin_launch(void);
void memory_begin_block(void);
void memory_pass_barrier(void);

/* Count what a warp has accessed since the last call. True if it loaded from global memory. */
bool memory_count(ptx_counts *counts, uint32_t sites);
