/* A writer, as the vector writer and the importer drive it. */
#pragma once

#include "collector/track.h"
#include "shm/side/mailbox.h"

typedef enum episode_state {
    EPISODE_NONE,
    EPISODE_FRESH, /* reset, with no step yet */
    EPISODE_RUNNING,
    EPISODE_ENDED,
} episode_state;

struct pxr_writer {
    stream out;
    mailbox asking;
    track_tools *tools;
    bool owns_tools; /* the other writers of a vector borrow those of its first */
    const field *fields;
    uint32_t field_count;
    const row_layout *layout;
    uint32_t forks;
    episode_state episode;
    track *tracks;      /* by field; unused for those stored in rows */
    uint8_t *spare_row; /* the extras of a reply, and what one block hands on to the next */
    bool *replied;      /* by field */
    bool has_reply;
    uint32_t reply_version;
    float last_reward; /* 0 after a reset */
    bool has_frames;
    bool is_full;       /* a step did not fit in the open block */
    bool starts_afresh; /* at the next reset, */
    bool wants_block;   /* and then in a new block */
    bool keeps_last;    /* a reset leaves the observation before it in the same block */
};

/* One pointer per field, each to an array of which entry `position` is meant. */
typedef struct source {
    const void *const *values;
    size_t position;
    settled_frame *const *settled; /* NULL, or as an unpacked_row has them */
} source;

static inline source source_of(const void *const *values, size_t position)
{
    return (source){values, position, NULL};
}

typedef struct step_input {
    source from;
    source observation;
    bool repeats;                  /* the last observation stands in for that */
    const uint8_t *mutable_values; /* all of them, as step_values() gives them, or NULL */
    float reward;
    bool terminated;
    bool truncated;
    const float *priority;
    uint64_t version;
} step_input;

static inline bool writer_in_episode(const pxr_writer *self)
{
    return self->episode == EPISODE_FRESH || self->episode == EPISODE_RUNNING;
}

/* The most steps that are published at once. Their rows stay in the cache until then. */
#define MOST_TOGETHER 64

/* `sibling`, unless NULL, is the writer that the same vector opened before this one. */
int writer_open(pxr_ring *ring, const pxr_writer *sibling, pxr_writer **writer, pxr_error *error);

/* The checks come apart from the writes, so that a vector can check all before it writes any. */
int writer_check_owner(const pxr_writer *self, pxr_error *error);
int writer_check_observation(const pxr_writer *self, const void *const *values, pxr_error *error);
int writer_check_step(const pxr_writer *self, const step_input *step, pxr_error *error);
int writer_check_in_episode(const pxr_writer *self, pxr_error *error);

int writer_reset(pxr_writer *self, source observation, waiter *wait, pxr_error *error);

/* Whether an episode is open at this very observation. Moving there resets unless one is. */
bool writer_is_at(pxr_writer *self, track_tools *tools, source observation);
int writer_move_to(pxr_writer *self, source observation, waiter *wait, pxr_error *error);

int writer_step(pxr_writer *self, const step_input *step, waiter *wait, int64_t *index,
                pxr_error *error);

/*
 * A step in parts, for a vector. Admitting lowers `count` to the steps that may be written now.
 * Filling puts the step in the next row, where no reader sees it, and is false if the block is
 * full. Any thread may fill, with tools of its own. A filled row must be published or dropped.
 */
int writer_admit(pxr_writer *self, uint32_t *count, pxr_error *error);
bool writer_fill(pxr_writer *self, track_tools *tools, const step_input *step);
void writer_drop(pxr_writer *self);

/* Publish the first `count` of these rows, or fewer, with the tickets from `ticket` on. */
int writers_publish(pxr_writer *const *writers, const step_input *steps, uint32_t *count,
                    uint64_t *ticket, pxr_error *error);

/* Acting is ask, await and take, so that a vector has all its requests out at once. */
int writer_ask(pxr_writer *self, pxr_error *error);
int writer_await(pxr_writer *self, waiter *wait, pxr_error *error);
void writer_take_reply(pxr_writer *self, void *const *values, size_t position);
