#include "learner/select/leaps.h"

/* With more blocks than this, some share an entry, and are walked more often. */
#define MOST_BLOCKS (64 * KIB)

bool leaps_init(leap_table *self, const pxr_ring *ring)
{
    self->count = min_u64(cursor_block_count(ring), MOST_BLOCKS);
    self->blocks = calloc(self->count, sizeof *self->blocks);
    return self->blocks;
}

/* Within a block, only the steps of one episode agree in this. It may wrap below 0. */
static landing episode_in_block(const cursor *at)
{
    return (landing){at->block, at->generation, row_position(at->header) - (at->row - 1)};
}

static block_leaps *find(const leap_table *self, landing from)
{
    block_leaps *found = &self->blocks[from.block % self->count];
    return found->levels && memcmp(&found->from, &from, sizeof from) == 0 ? found : NULL;
}

void leaps_learn(leap_table *self, const cursor *from, const cursor *to)
{
    landing start = episode_in_block(from);
    if (to->row == 1 && row_position(to->header) < ROW_LAST_POSITION && !find(self, start))
        self->blocks[start.block % self->count] = (block_leaps){start, 1, {episode_in_block(to)}};
}

/* Two leaps of one level make one of the next. */
static void lengthen(const leap_table *self, block_leaps *known)
{
    uint32_t top = known->levels - 1;
    const block_leaps *next = known->levels < LEAP_LEVELS ? find(self, known->to[top]) : NULL;
    if (next && next->levels > top)
        known->to[known->levels++] = next->to[top];
}

uint64_t leaps_take(leap_table *self, const pxr_ring *ring, cursor *at, uint64_t most)
{
    uint32_t origin = row_position(at->header);
    uint32_t position = origin;
    landing here = episode_in_block(at);
    for (block_leaps *known; (known = find(self, here));) {
        uint32_t level = known->levels;
        if (known->to[level - 1].position - origin <= most)
            lengthen(self, known);
        for (level = known->levels; level && known->to[level - 1].position - origin > most;)
            level--;
        /* Only damaged positions could lead backwards. */
        if (!level || known->to[level - 1].position <= position)
            break;
        here = known->to[level - 1];
        position = here.position;
    }
    cursor landed = *at;
    if (position == origin || !cursor_enter(ring, here.block, &landed) ||
        landed.generation != here.generation || !cursor_stand(ring, 1, &landed))
        return 0;
    *at = landed;
    return position - origin;
}
