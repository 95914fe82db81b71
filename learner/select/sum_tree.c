#include "learner/select/sum_tree.h"

#include "lib/util.h"

#include <string.h>
#include <sys/mman.h>

bool sum_tree_init(sum_tree *self, uint64_t slots)
{
    size_t starts[TREE_MAX_LEVELS];
    size_t total = 0;
    self->depth = 0;
    for (uint64_t count = max_u64(slots, 2);; count = round_up(count, TREE_FANOUT) / TREE_FANOUT) {
        starts[self->depth++] = total;
        total += round_up(count, TREE_FANOUT);
        if (count == 1)
            break;
    }
    self->bytes = total * sizeof(double);
    double *nodes =
        mmap(NULL, self->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (nodes == MAP_FAILED)
        return false;
    madvise(nodes, self->bytes, MADV_HUGEPAGE);
    /* Touched now, so that the process does not grow as the ring fills. */
    memset(nodes, 0, self->bytes);
    for (uint32_t level = 0; level < self->depth; level++)
        self->levels[level] = nodes + starts[level];
    return true;
}

void sum_tree_free(sum_tree *self)
{
    if (self->levels[0])
        munmap(self->levels[0], self->bytes);
}

double sum_tree_total(sum_tree *self)
{
    for (uint32_t level = 1; level < self->depth; level++) {
        uint32_t parents = 0;
        for (uint32_t i = 0; i < self->dirty_count; i++) {
            uint64_t node = self->dirty[i];
            const double *child = self->levels[level - 1] + node * TREE_FANOUT;
            self->levels[level][node] = ((child[0] + child[1]) + (child[2] + child[3])) +
                                        ((child[4] + child[5]) + (child[6] + child[7]));
            if (parents == 0 || self->dirty[parents - 1] != node / TREE_FANOUT)
                self->dirty[parents++] = node / TREE_FANOUT;
        }
        self->dirty_count = parents;
    }
    self->dirty_count = 0;
    return self->levels[self->depth - 1][0];
}

void sum_tree_set(sum_tree *self, uint64_t slot, double mass)
{
    uint64_t parent = slot / TREE_FANOUT;
    self->levels[0][slot] = mass;
    if (self->dirty_count && self->dirty[self->dirty_count - 1] == parent)
        return;
    if (self->dirty_count == TREE_DIRTY_LIMIT)
        sum_tree_total(self);
    self->dirty[self->dirty_count++] = parent;
}

static void descend(const double *child, tree_draw *draw)
{
    /* The last child with mass that starts at or before the draw, whatever rounding did. */
    double starts[TREE_FANOUT] = {0};
    uint32_t chosen = 0;
    for (uint32_t i = 1; i < TREE_FANOUT; i++) {
        starts[i] = starts[i - 1] + child[i - 1];
        chosen += starts[i] <= draw->rest;
    }
    while (chosen && !(child[chosen] > 0))
        chosen--;
    draw->node = draw->node * TREE_FANOUT + chosen;
    draw->rest -= starts[chosen];
}

void sum_tree_find(const sum_tree *self, tree_draw *draws, size_t count)
{
    for (size_t i = 0; i < count; i++)
        draws[i].node = 0;
    /* Level by level, so that the draws' cache misses overlap. */
    for (uint32_t level = self->depth - 1; level-- > 0;) {
        for (size_t i = 0; i < count; i++) {
            descend(self->levels[level] + draws[i].node * TREE_FANOUT, &draws[i]);
            if (level)
                __builtin_prefetch(self->levels[level - 1] + draws[i].node * TREE_FANOUT);
        }
    }
}
