/* Drawing slots in proportion to their mass. Sums are always added afresh, so they cannot drift. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A node's children fill one cache line. */
#define TREE_FANOUT 8
#define TREE_MAX_LEVELS 14
#define TREE_DIRTY_LIMIT 1024

typedef struct sum_tree {
    double *levels[TREE_MAX_LEVELS]; /* the leaves first; the last level is the total */
    uint32_t depth;
    size_t bytes;
    uint64_t dirty[TREE_DIRTY_LIMIT]; /* parents of leaves that changed */
    uint32_t dirty_count;
} sum_tree;

/* A draw in progress: start with `rest` in [0, total), and end with the slot in `node`. */
typedef struct tree_draw {
    uint64_t node;
    double rest;
} tree_draw;

bool sum_tree_init(sum_tree *self, uint64_t slots);
void sum_tree_free(sum_tree *self);
void sum_tree_set(sum_tree *self, uint64_t slot, double mass);

static inline double sum_tree_mass(const sum_tree *self, uint64_t slot)
{
    return self->levels[0][slot];
}

static inline void sum_tree_prefetch(const sum_tree *self, uint64_t slot)
{
    __builtin_prefetch(self->levels[0] + slot, 1);
    __builtin_prefetch(self->levels[1] + slot / TREE_FANOUT, 1);
}

/* Call this between setting and finding. */
double sum_tree_total(sum_tree *self);

/* The total must be positive. No draw ends on a slot of mass 0. */
void sum_tree_find(const sum_tree *self, tree_draw *draws, size_t count);
