/* What a sampler remembers from batch to batch. The drawing itself is in sample.c. */
#pragma once

#include "learner/select/fresh.h"
#include "learner/select/priority_index.h"
#include "learner/select/selector.h"

/* A batch's trace has this many lists, one after the other, with a word for each sample. */
enum { TRACE_TICKETS, TRACE_DRAWS, TRACE_MASSES, TRACE_LISTS };

typedef struct sampler {
    selector base;
    uint64_t *tickets; /* drawn, by sample */
    tree_draw *descents;

    bool warm; /* min_steps was reached since the last clear */

    start_set starts;
    priority_index priorities;
    fresh_set fresh;
    uint32_t changes;    /* of n_step, that the verdicts kept in those are for */
    ticket_list rewound; /* the traces of batches to make again, the next one last */
} sampler;

static inline size_t sampler_trace_words(const sampler *self)
{
    return (size_t)TRACE_LISTS * self->base.options->batch_size;
}

bool sampler_init(selector *base);
void sampler_cleanup(selector *base);

/* Bring the lists and the priorities up to date with the ring. */
void sampler_catch_up(sampler *self);

int sampler_commit(selector *base, receipt *out, attempt *now, pxr_error *error);
bool sampler_rewind(selector *base, const ticket_list *trace);

/* Give each sample the draw that it had in the next batch that was rewound. */
void sampler_retrace(sampler *self);

void sampler_save(selector *base, state_writer *out);
int sampler_load(selector *base, state_reader *in, pxr_error *error);
