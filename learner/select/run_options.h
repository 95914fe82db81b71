/* The checking of the options that shape a run: offsets, future, stride, pad and the like. */
#pragma once

#include "learner/select/kind.h"

/* Call once the other options are neutral. These are refused by a read that has no use for them. */
int run_options_import(const pxr_ring *ring, const read_kind *kind, pxr_read_options *options,
                       pxr_error *error);

/* Fails if the default edge would keep every episode's last reward from rows of these n_steps. */
int check_last_reward(const run_rules *rules, const uint32_t *n_steps, size_t count,
                      pxr_error *error);

/* One n_step for all rows, or one for each. */
int check_n_steps(const read_kind *kind, const pxr_read_options *options, const uint32_t *n_steps,
                  size_t count, pxr_error *error);

/* The parts that a read with these options gives. */
int read_parts(const read_kind *kind, const pxr_read_options *options, uint32_t *wanted,
               pxr_error *error);
