/*
 * A vector publishes a step of each of its two streams together, beside a single writer, and may
 * be killed at any point. Blocks are never reused here: ring.pml and queue.pml have that.
 *
 * A scenario sets SLOTS, and QUEUE for a queue of that capacity.
 */
#include "check.pml"

#define LANES 2
#define STREAMS (LANES + 1) /* the last is the single writer's */
#define ROWS 2              /* each stream writes this many steps */
#define TICKETS (STREAMS * ROWS)

/* ---- The region ---- */

typedef block {
    byte committed;
    byte end_ticket[ROWS] /* 1 + the ticket in a row's header */
};

typedef index_entry {
    byte lap, stream, row /* one word */
};

block blocks[STREAMS];
index_entry entries[SLOTS];
byte head, released;
bool publishing[STREAMS];
bool vector_is_dead;

#define LAP(t) ((t) / SLOTS + 1)
#define ENTRY(t) entries[(t) % SLOTS]

/* ---- What only the checks know ---- */

byte held;         /* steps that are committed and not released */
byte acknowledged; /* a bit per ticket */
bool has_finished[2];

hidden byte the_capacity_holds, the_count_is_exact, no_writer_is_stuck, held_steps_are_found,
    entries_name_committed_rows;

inline index_install(t, of_stream, in_row)
{
    d_step {
        if
        :: ENTRY(t).lap < LAP(t) ->
            ENTRY(t).lap = LAP(t);
            ENTRY(t).stream = of_stream;
            ENTRY(t).row = in_row
        :: else
        fi
    }
}

/* ---- stream.c. The steps are those of `count` streams from `lead` on. ---- */

#define ROOM (released + SLOTS - seen)

/* Leaves `count` as 0 if there is no room. */
inline stream_begin_steps()
{
#ifdef QUEUE
    d_step { head < released + SLOTS -> publishing[lead] = true }
    do
    :: seen = head;
        d_step {
            if
            :: seen >= released + SLOTS -> count = 0
#ifndef MUTANT_ROOM_FOR_ONE_TAKES_ALL
            :: seen < released + SLOTS && ROOM < end - lead -> count = ROOM
#endif
            :: else -> count = end - lead
            fi
        }
        atomic {
            if
            :: count == 0 -> break
            :: count > 0 && head == seen -> head = head + count; break
            :: else
            fi
        }
    od
#else
    publishing[lead] = true;
    d_step { count = end - lead; seen = head; head = head + count }
#endif
}

#define LANE blocks[lead + at]

inline commit_steps()
{
    for (at : 0 .. count - 1) {
        LANE.end_ticket[LANE.committed] = seen + at + 1;
        d_step {
            LANE.committed++;
#ifdef QUEUE
            held++;
            CHECK(the_capacity_holds, held <= SLOTS)
#endif
        }
#ifdef MUTANT_SEAT_SPEAKS_FOR_ITSELF
        publishing[lead] = false
#endif
    }
}

inline index_steps(behind)
{
#ifdef QUEUE
    skip
#else
    for (at : 0 .. count - 1) {
        index_install(seen + at, lead + at, LANE.committed - behind)
    }
#endif
}

#define VECTOR_PID 1

/* Rows that got no ticket stay filled, and the first of them leads the next try. */
proctype writer(byte first; byte end) provided (_pid != VECTOR_PID || !vector_is_dead)
{
    byte round, lead, count, seen, at;
    for (round : 1 .. ROWS) {
        lead = first;
        do
        :: lead < end ->
            stream_begin_steps();
#ifdef MUTANT_INDEX_BEFORE_ALL_COMMIT
            index_steps(0);
            commit_steps();
#else
            commit_steps();
            index_steps(1);
#endif
            atomic {
                publishing[lead] = false;
#ifndef QUEUE
                acknowledged = acknowledged | ((1 << count) - 1) << seen;
#endif
                lead = lead + count;
                count = 0;
                seen = 0;
                at = 0
            }
        :: else -> break
        od
    }
    has_finished[first == LANES] = true
}

/* ---- blocks_abandon() in blocks.c, for each of the vector's seats ---- */

proctype reaper()
{
    byte seat, ticket;
    d_step { !has_finished[0] -> vector_is_dead = true; has_finished[0] = true }
#ifndef QUEUE
    for (seat : 0 .. LANES - 1) {
        if
        :: blocks[seat].committed > 0 ->
            ticket = blocks[seat].end_ticket[blocks[seat].committed - 1] - 1;
#ifdef MUTANT_REAPER_INDEXES_THE_LEAD
            if
            :: publishing[seat] -> index_install(ticket, seat, blocks[seat].committed - 1)
            :: else
            fi;
#else
            index_install(ticket, seat, blocks[seat].committed - 1);
#endif
            acknowledged = acknowledged | 1 << ticket
        :: else
        fi
    }
#endif
}

#ifdef QUEUE

/* ---- queue.c. Any death makes a recount due, so one may come at any time. ---- */

#define SETTLED(seat) (!publishing[seat] || (seat < LANES && vector_is_dead))

proctype consumer()
{
    byte marks[STREAMS];
    byte seen, at, steps;
    bool has_counted, counted_the_dead, saw_death;
    do
    :: atomic {
            held > 0 ->
            if
            :: marks[0] < blocks[0].committed -> marks[0]++
            :: marks[1] < blocks[1].committed -> marks[1]++
            :: marks[2] < blocks[2].committed -> marks[2]++
            fi;
            held--;
            released++
        }
    :: d_step { !has_counted || (vector_is_dead && !counted_the_dead) -> saw_death = vector_is_dead }
        seen = head;
        /* seats_settle() */
        do
        :: at < STREAMS && SETTLED(at) -> at++
        :: at < STREAMS && !SETTLED(at) -> goto give_up
        :: at == STREAMS -> break
        od;
        for (at : 0 .. STREAMS - 1) {
            d_step {
                for (i : marks[at] .. blocks[at].committed - 1) {
                    steps = steps + (blocks[at].end_ticket[i] <= seen)
                }
                skip
            }
        }
        atomic { released = seen - steps; has_counted = true; counted_the_dead = saw_death }
give_up:
        atomic { seen = 0; at = 0; steps = 0; saw_death = false }
    od
}

#else

#define NAMED(t) blocks[ENTRY(t).stream]
#define IS_COMMITTED(t)                                                                            \
    (ENTRY(t).row < NAMED(t).committed && NAMED(t).end_ticket[ENTRY(t).row] == t + 1)

proctype invariants()
{
    do
    :: d_step {
            for (i : (head > SLOTS -> head - SLOTS : 0) .. head - 1) {
                holds = ENTRY(i).lap == LAP(i);
                CHECK(held_steps_are_found, !(acknowledged >> i & 1) || holds);
                CHECK(entries_name_committed_rows, !holds || IS_COMMITTED(i))
            }
            skip
        }
    od
}

#endif

init
{
    atomic {
        run writer(0, LANES);
        run writer(LANES, STREAMS);
        run reaper();
#ifdef QUEUE
        run consumer()
#else
        run invariants()
#endif
    }
#ifdef QUEUE
    d_step {
        timeout ->
        CHECK(the_count_is_exact, released == head);
        CHECK(no_writer_is_stuck, has_finished[0] && has_finished[1])
    }
#endif
}
