#include "learner/select/priority_index.h"

#include "shm/side/priorities.h"

#include <math.h>

/* Keeps a step of priority 0 possible, and its weight finite. */
#define PRIORITY_FLOOR 1e-6

/* Enough for the usual run, so that the list does not grow after warm-up. */
#define PENDING_AT_FIRST 4096

#define GAPS_AT_FIRST 64

/* The updater of a gap that lasts this long may be dead. */
#define GAP_PATIENCE SECOND

static size_t count_below(const ticket_list *sorted, uint64_t ticket)
{
    size_t below = 0;
    for (size_t end = sorted->count; below < end;) {
        size_t middle = below + (end - below) / 2;
        if (sorted->items[middle] < ticket)
            below = middle + 1;
        else
            end = middle;
    }
    return below;
}

bool priority_index_init(priority_index *self, const pxr_ring *ring, double alpha)
{
    self->ring = ring;
    self->alpha = alpha;
    self->slots = ring_get_facts(ring).slots;
    self->updates_kept = ring_get_facts(ring).updates_kept;
    self->updates_seen = updates_logged(ring);
    const ticket_list *among = self->among;
    if (among && among->count)
        self->first_leaf = count_below(among, round_up(among->items[0], self->slots));
    return array_reserve(&self->pending, PENDING_AT_FIRST) &&
           array_reserve(&self->gaps, GAPS_AT_FIRST) &&
           sum_tree_init(&self->tree, among ? among->count : self->slots);
}

void priority_index_free(priority_index *self)
{
    sum_tree_free(&self->tree);
    free(self->pending.items);
    free(self->gaps.items);
}

/* It is past the window if that covers none. */
static uint64_t ticket_in_slot(const priority_index *self, uint64_t slot)
{
    uint64_t low = self->covered.low;
    uint64_t first = low % self->slots;
    return low + (slot >= first ? slot - first : slot + self->slots - first);
}

uint64_t priority_index_ticket(const priority_index *self, uint64_t leaf)
{
    return self->among ? self->among->items[(leaf + self->first_leaf) % self->among->count]
                       : ticket_in_slot(self, leaf);
}

/* Of a ticket that has copies. With `among` too, leaves are in the order of their slots. */
static uint64_t leaf_of(const priority_index *self, uint64_t ticket)
{
    const ticket_list *among = self->among;
    return among ? (count_below(among, ticket) + among->count - self->first_leaf) % among->count
                 : ticket % self->slots;
}

/* The first ticket from this one on that has copies. */
static uint64_t next_listed(const priority_index *self, uint64_t ticket)
{
    size_t below = self->among ? count_below(self->among, ticket) : 0;
    return !self->among                 ? ticket
           : below < self->among->count ? self->among->items[below]
                                        : UINT64_MAX;
}

static bool covers(const priority_index *self, uint64_t ticket)
{
    return ticket >= self->covered.low && ticket < self->covered.head;
}

static void look_again_later(priority_index *self, uint64_t ticket)
{
    uint64_t *item = array_push(&self->pending);
    if (item)
        *item = ticket;
    else
        self->must_read_all = true;
}

double priority_index_mass(const priority_index *self, uint64_t ticket)
{
    return covers(self, ticket) && next_listed(self, ticket) == ticket
               ? sum_tree_mass(&self->tree, leaf_of(self, ticket))
               : 0;
}

void priority_index_exclude(priority_index *self, uint64_t ticket, bool for_good)
{
    if (priority_index_mass(self, ticket) == 0)
        return;
    sum_tree_set(&self->tree, leaf_of(self, ticket), 0);
    if (!for_good)
        look_again_later(self, ticket);
}

size_t priority_index_copies(const priority_index *self, uint64_t ticket)
{
    return self->among ? count_below(self->among, ticket + 1) - count_below(self->among, ticket)
                       : 1;
}

bool priority_index_list_excluded(const priority_index *self, ticket_list *list)
{
    for (uint64_t ticket = next_listed(self, self->covered.low); ticket < self->covered.head;
         ticket = next_listed(self, ticket + 1)) {
        float priority;
        if (priority_index_mass(self, ticket) > 0 || !priority_read(self->ring, ticket, &priority))
            continue;
        if (!array_reserve(list, list->count + 1))
            return false;
        list->items[list->count++] = ticket;
    }
    return true;
}

static void read_ticket(priority_index *self, uint64_t ticket)
{
    float priority;
    size_t copies = covers(self, ticket) ? priority_index_copies(self, ticket) : 0;
    if (!copies)
        return;
    if (priority_read(self->ring, ticket, &priority))
        sum_tree_set(&self->tree, leaf_of(self, ticket),
                     (double)copies * pow(priority + PRIORITY_FLOOR, self->alpha));
    else
        look_again_later(self, ticket);
}

/* Read what is logged of these updates, and note the rest as gaps. False if memory ran out. */
static bool read_logged(priority_index *self, log_gap wanted)
{
    log_gap *open = NULL;
    for (uint64_t number = wanted.begin, slot; number != wanted.end; number++) {
        if (!self->among && wanted.end - number > UPDATES_AHEAD &&
            update_read(self->ring, number + UPDATES_AHEAD, &slot)) {
            priority_prefetch(self->ring, slot);
            sum_tree_prefetch(&self->tree, slot);
        }
        if (update_read(self->ring, number, &slot)) {
            read_ticket(self, ticket_in_slot(self, slot));
            open = NULL;
        } else if (open) {
            open->end++;
        } else if ((open = array_push(&self->gaps))) {
            *open = (log_gap){number, number + 1, wanted.since ? wanted.since : clock_now()};
        } else {
            return false;
        }
    }
    return true;
}

/* False if some updates are lost: the log has moved on, or a gap in it has lasted. */
static bool read_updates(priority_index *self, uint64_t logged)
{
    /* The oldest gap is the first. */
    size_t old = self->gaps.count;
    uint64_t oldest = old ? self->gaps.items->begin : self->updates_seen;
    bool whole = logged - oldest <= self->updates_kept;
    for (size_t i = 0; whole && i < old; i++)
        whole = read_logged(self, self->gaps.items[i]);
    self->gaps.count -= old;
    memmove(self->gaps.items, self->gaps.items + old, self->gaps.count * sizeof(log_gap));
    whole = whole && read_logged(self, (log_gap){self->updates_seen, logged, 0});
    self->updates_seen = logged;
    return whole && !(self->gaps.count && clock_now() - self->gaps.items->since > GAP_PATIENCE);
}

void priority_index_catch_up(priority_index *self)
{
    /* Before the window, so that every update counted is of a ticket below its head. */
    uint64_t logged = updates_logged(self->ring);
    window was = self->covered;
    window now = self->covered = ring_window(self->ring);
    for (uint64_t ticket = next_listed(self, was.low); ticket < min_u64(now.low, was.head);
         ticket = next_listed(self, ticket + 1))
        sum_tree_set(&self->tree, leaf_of(self, ticket), 0);

    /* Each is put back at or before where it was, so the list is rewritten in place. */
    size_t pending = self->pending.count;
    self->pending.count = 0;
    for (size_t i = 0; i < pending; i++)
        read_ticket(self, self->pending.items[i]);

    uint64_t first_unread = max_u64(was.head, now.low);
    if (self->must_read_all || !read_updates(self, logged)) {
        first_unread = now.low;
        self->updates_seen = logged;
        self->pending.count = self->gaps.count = 0;
        self->must_read_all = false;
    }
    for (uint64_t ticket = next_listed(self, first_unread); ticket < now.head;
         ticket = next_listed(self, ticket + 1))
        read_ticket(self, ticket);
}
