/* A sum tree that follows a ring's window and its priorities, whoever changes them. */
#pragma once

#include "learner/select/sum_tree.h"
#include "shm/log/held.h"

/* Updates that are counted, but that their updater has not logged yet. */
typedef struct log_gap {
    uint64_t begin;
    uint64_t end;
    int64_t since;
} log_gap;

typedef struct priority_index {
    const pxr_ring *ring;
    const ticket_list *among; /* NULL, or the only tickets that have a mass, sorted */
    size_t first_leaf;        /* the position in `among` of the ticket with the lowest slot */
    double alpha;
    uint64_t slots;
    window covered;
    uint64_t updates_kept;
    uint64_t updates_seen; /* but for the gaps */
    ARRAY(log_gap) gaps;
    /* Tickets left out for now, because they were not published or their run was not whole. */
    ARRAY(uint64_t) pending;
    bool must_read_all; /* at the next catch-up */
    sum_tree tree;
} priority_index;

/* Set `among` first. The tree has a leaf for each of those, or else for each slot. */
bool priority_index_init(priority_index *self, const pxr_ring *ring, double alpha);
void priority_index_free(priority_index *self);
void priority_index_catch_up(priority_index *self);

/* The ticket of a leaf that has a mass. */
uint64_t priority_index_ticket(const priority_index *self, uint64_t leaf);

/* How often `among` has the ticket, which its mass is multiplied by. 1 if there is no list. */
size_t priority_index_copies(const priority_index *self, uint64_t ticket);

/* 0 for a ticket that is left out. */
double priority_index_mass(const priority_index *self, uint64_t ticket);

/* Leave a ticket out until the next catch-up or, if `for_good`, until its priority is updated. */
void priority_index_exclude(priority_index *self, uint64_t ticket, bool for_good);

/* Just after a catch-up: add the tickets that are left out for good. False if memory ran out. */
bool priority_index_list_excluded(const priority_index *self, ticket_list *list);
