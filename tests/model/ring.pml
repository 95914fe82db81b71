/*
 * Claim, publish, evict, read and reap in a replay ring. Each inline is named after the C function
 * in shm/ that it follows. README.md says what is left out.
 *
 * A scenario sets SLOTS, STEPS_0, STEPS_1 and any of EMPTY_BLOCK, READER and REAPER.
 * A mutant sets one of the names that start with MUTANT_.
 */
#include "check.pml"

#define WRITERS 2
#define BLOCKS (2 * WRITERS + 1)
#define ROWS 3 /* a context and two steps */
#define WARM_UP 9 /* steps: they leave three blocks sealed, one half full and one full */
#define TICKETS (WARM_UP + STEPS_0 + STEPS_1)

/* ---- The region ---- */

typedef block {
    byte generation, state, owner; /* one word */
    byte committed;
    byte next, next_generation; /* one word; `next` is 1 + the block, or 0 */
    byte end_ticket, stream, sequence;
    byte ticket[ROWS]; /* rows and frames are never wiped: a new owner writes over them */
    byte frame[ROWS]
};

typedef index_entry {
    byte lap, number, row /* one word */
};

block blocks[BLOCKS];
index_entry entries[SLOTS];
byte head, low;

#define LAP(t) ((t) / SLOTS + 1)
#define ENTRY(t) entries[(t) % SLOTS]
#define WINDOW_LOW (head > low + SLOTS -> head - SLOTS : low)

/* ---- Each writer's own memory ---- */

typedef stream_state {
    byte open_block = NONE;
    byte rows, place;
    byte last_frame /* frames count up, from a different start in each stream */
};

stream_state streams[WRITERS];
#define ME streams[w]

/* ---- What only the checks know ---- */

bool reaped;
byte dead = NONE;
byte frame_of[TICKETS];       /* the observation that the step led to */
int acknowledged;             /* a bit per ticket */
byte last_committed[WRITERS]; /* a frame */
byte undisturbed[WRITERS];    /* a bit per block that has stayed sealed since the scan began */

hidden byte held_steps_are_found, entries_name_committed_rows, a_block_can_be_claimed,
    eviction_takes_the_oldest, runs_are_whole, the_end_is_real, only_evicted_steps_are_lost,
    no_block_leaks;

/* ---- index.c ---- */

inline index_install(t, in_block, in_row)
{
    d_step {
        if
#ifdef MUTANT_INDEX_OVER_ANY_LAP
        :: true ->
#else
        :: ENTRY(t).lap < LAP(t) ->
#endif
            ENTRY(t).lap = LAP(t);
            ENTRY(t).number = in_block;
            ENTRY(t).row = in_row
        :: else
        fi
    }
}

/* ---- claim.c ---- */

/* The scan is not atomic: blocks change behind it and ahead of it. */
inline choose()
{
    d_step {
        seen_low = WINDOW_LOW;
        victim = NONE;
        victim_generation = 0;
        victim_state = 0;
        victim_end = NONE;
        for (i : 0 .. BLOCKS - 1) {
            undisturbed[w] = undisturbed[w] | (blocks[i].state == SEALED) << i
        }
        scan = 0
    }
    do
    :: d_step {
            scan < BLOCKS && victim_end != 0 ->
            if
            :: blocks[scan].state == FREE ||
               (blocks[scan].state == SEALED && blocks[scan].end_ticket <= seen_low) ->
                victim = scan;
                victim_end = 0
#ifdef MUTANT_EVICT_ANY_BLOCK
            :: blocks[scan].state == SEALED && blocks[scan].end_ticket > seen_low ->
#else
            :: blocks[scan].state == SEALED && blocks[scan].end_ticket > seen_low &&
               blocks[scan].end_ticket < victim_end ->
#endif
                victim = scan;
                victim_end = blocks[scan].end_ticket
            :: else
            fi;
            if
            :: victim == scan ->
                victim_generation = blocks[scan].generation;
                victim_state = blocks[scan].state
            :: else
            fi;
            scan++
        }
    :: atomic { scan == BLOCKS || victim_end == 0 -> scan = 0; seen_low = 0; break }
    od
}

inline raise_low()
{
    d_step {
        if
        :: victim_end > low ->
            for (i : 0 .. BLOCKS - 1) {
                CHECK(eviction_takes_the_oldest,
                      !(undisturbed[w] >> i & 1) || blocks[i].end_ticket >= victim_end)
            }
            low = victim_end
        :: else
        fi;
        victim_end = 0;
        undisturbed[w] = 0
    }
}

/* Leaves `victim` as NONE if the compare-and-swap fails. */
inline take_block()
{
    d_step {
        if
        :: blocks[victim].generation == victim_generation && blocks[victim].state == victim_state ->
            blocks[victim].generation++;
            blocks[victim].state = CLAIMED;
            blocks[victim].owner = w;
            for (i : 0 .. WRITERS - 1) {
                undisturbed[i] = undisturbed[i] & ~(1 << victim)
            }
        :: else -> victim = NONE
        fi;
        victim_generation = 0;
        victim_state = 0
    }
}

inline block_claim()
{
    do
    :: victim != NONE -> break
    :: else ->
        choose();
        if
        :: victim == NONE -> CHECK(a_block_can_be_claimed, undisturbed[w] == 0)
        :: else ->
#ifdef MUTANT_CLAIM_BEFORE_RAISING_LOW
            take_block();
            raise_low()
#else
            raise_low();
            take_block()
#endif
        fi
    od
}

/* ---- stream.c ---- */

#define MINE blocks[ME.open_block]

inline stream_next_block()
{
    block_claim();
    /* open_block(). The count is reset on its own, since readers load it before they recheck. */
    blocks[victim].committed = 0;
    d_step {
        blocks[victim].next = 0;
        blocks[victim].next_generation = 0;
        blocks[victim].end_ticket = 0;
        blocks[victim].stream = w;
        blocks[victim].sequence = ME.place;
        ME.place++
    }
    blocks[victim].state = OPEN;
    /* link_and_seal() */
    if
    :: d_step {
            ME.open_block != NONE ->
            MINE.next = victim + 1;
            MINE.next_generation = blocks[victim].generation
        }
        MINE.state = SEALED
    :: ME.open_block == NONE
    fi;
    /* The context row, and stream_commit_observation(). */
    d_step {
        ME.open_block = victim;
        victim = NONE;
        MINE.frame[0] = ME.last_frame;
        ME.rows = 1
    }
    MINE.committed = 1
}

inline commit_rows()
{
    d_step {
        MINE.committed = ME.rows + 1;
        last_committed[w] = ME.last_frame
    }
}

inline stream_publish()
{
    d_step {
        ME.last_frame++;
        MINE.frame[ME.rows] = ME.last_frame
    }
    d_step {
        taken = head;
        head++;
        frame_of[taken] = ME.last_frame
    }
    MINE.ticket[ME.rows] = taken;
    MINE.end_ticket = taken + 1;
#ifdef MUTANT_INDEX_BEFORE_COMMIT
    index_install(taken, ME.open_block, ME.rows);
    commit_rows();
#else
    commit_rows();
    index_install(taken, ME.open_block, ME.rows);
#endif
    d_step {
        acknowledged = acknowledged | 1 << taken;
        ME.rows++;
        taken = 0
    }
}

inline write_step()
{
    if
    :: ME.open_block == NONE || ME.rows == ROWS -> stream_next_block()
    :: else
    fi;
    stream_publish()
}

#define WRITER_LOCALS                                                                              \
    byte victim = NONE;                                                                            \
    byte victim_generation, victim_state, victim_end, seen_low, scan, taken

#define FIRST_WRITER_PID 2

/* Spin also tries every schedule in which a writer never runs again: that is a stopped process. */
proctype writer(byte w; byte steps) provided (_pid != FIRST_WRITER_PID + dead)
{
    WRITER_LOCALS;
#ifdef EMPTY_BLOCK
    /* Resets can fill a block that has no step. It is reused at once, which breaks a link. */
    if
    :: w == 1 -> stream_next_block(); ME.rows = ROWS
    :: else
    fi;
#endif
    do
    :: atomic { steps > 0 -> steps-- } write_step()
    :: steps == 0 -> break
    od
}

/* ---- cursor.c ---- */

#define HERE blocks[at]
#define UNCHANGED (HERE.generation == at_generation)

inline enter(which)
{
    at = which;
    at_generation = HERE.generation;
    at_sequence = HERE.sequence;
    row = 0
}

inline cursor_find()
{
    d_step {
        at = (ENTRY(wanted).lap == LAP(wanted) -> ENTRY(wanted).number : NONE);
        found_row = (at == NONE -> 0 : ENTRY(wanted).row)
    }
    if
    :: d_step { at != NONE && HERE.state >= OPEN -> enter(at); at_stream = HERE.stream }
    :: at == NONE || HERE.state < OPEN -> goto done
    fi;
    /* settle_on() */
    if
    :: found_row < HERE.committed
    :: else -> goto done
    fi;
    if
    :: HERE.ticket[found_row] == wanted
    :: else -> goto done
    fi;
    if
    :: d_step { UNCHANGED -> row = found_row; found_at = at; found_generation = at_generation }
    :: !UNCHANGED -> goto done
    fi
}

inline seek_successor()
{
    d_step { live = dead != at_stream || !reaped; improved = true; link = NONE }
    do
    :: d_step { improved && scan == 0 -> improved = false; scan = 1 }
    :: d_step {
            scan > 0 ->
            if
            :: blocks[scan - 1].state >= OPEN && blocks[scan - 1].stream == at_stream &&
               blocks[scan - 1].sequence > at_sequence &&
               (link == NONE || blocks[scan - 1].sequence < link_sequence) ->
                link = scan - 1;
                link_generation = blocks[link].generation;
                link_sequence = blocks[link].sequence;
                improved = true
            :: else
            fi;
            scan = (scan + 1) % (BLOCKS + 1)
        }
    :: !improved && scan == 0 -> break
    od;
    if
    :: wanted < WINDOW_LOW -> goto done
    :: d_step {
            wanted >= WINDOW_LOW && link != NONE ->
            at = link;
            at_generation = link_generation;
            at_sequence = link_sequence;
            row = 0;
            link = 0;
            link_generation = 0;
            link_sequence = 0;
            live = false
        }
    :: wanted >= WINDOW_LOW && link == NONE ->
        CHECK(the_end_is_real, live || last_committed[at_stream] == frame_of[wanted]);
        goto done
    fi
}

/* Goes on with `at` on the next step, or else leaves for `done`. */
inline cursor_next()
{
    do
    ::
#ifdef MUTANT_COUNT_BEFORE_WORD
        count = HERE.committed;
        sealed = HERE.state == SEALED;
#else
        sealed = HERE.state == SEALED;
        count = HERE.committed;
#endif
        if
        :: atomic { !UNCHANGED -> sealed = false; count = 0 } goto seek
        :: atomic { UNCHANGED && row + 1 < count -> row++; sealed = false; count = 0; break }
        :: UNCHANGED && row + 1 >= count && !sealed -> goto done
        :: atomic { UNCHANGED && row + 1 >= count && sealed -> sealed = false; count = 0 }
        fi;
        /* follow_link() */
        d_step { link = HERE.next; link_generation = HERE.next_generation }
        if
        :: !UNCHANGED -> goto seek
        :: UNCHANGED && link == 0 ->
            CHECK(the_end_is_real, dead == at_stream && last_committed[dead] == frame_of[wanted]);
            goto done
        :: UNCHANGED && link != 0
        fi;
#define LINK_HOLDS                                                                                 \
    (blocks[link - 1].state >= OPEN && blocks[link - 1].generation == link_generation)
        if
        :: d_step { LINK_HOLDS -> enter(link - 1); link = 0; link_generation = 0 }
        :: !LINK_HOLDS ->
seek:       atomic { link = 0; link_generation = 0 }
            seek_successor()
        fi
    od
}

#ifdef READER
/* Find any step, walk to the one after it, copy both, and only then check the generations. */
proctype reader()
{
    byte wanted, at, at_generation, at_stream, at_sequence, row, count;
    byte found_at, found_generation, found_row;
    byte link, link_generation, link_sequence, scan;
    bool sealed, live, improved, right;
#ifdef REAPER
    /* To keep the search small, only from the last step that writer 1 wrote while warming up. */
    wanted = WARM_UP - 2;
#else
    atomic {
        WINDOW_LOW < head -> wanted = WINDOW_LOW;
        do
        :: wanted + 1 < head -> wanted++
        :: break
        od
    }
#endif
    cursor_find();
    cursor_next();
    right = blocks[found_at].frame[found_row - 1] == frame_of[wanted] - 1 &&
            blocks[found_at].frame[found_row] == frame_of[wanted];
    right = right && HERE.frame[row - 1] == frame_of[wanted] &&
            HERE.frame[row] == frame_of[wanted] + 1;
    /* verify_run() in learner/batch/verify.c */
    d_step {
        if
#ifdef MUTANT_NO_SECOND_LOOK
        :: true ->
#else
        :: blocks[found_at].generation == found_generation && UNCHANGED ->
#endif
            CHECK(runs_are_whole, right)
        :: else -> CHECK(only_evicted_steps_are_lost, wanted < WINDOW_LOW)
        fi
    }
done:
    /* Forgetting everything lets Spin merge the ways of getting here. */
    atomic {
        wanted = 0; at = 0; at_generation = 0; at_stream = 0; at_sequence = 0; row = 0; count = 0;
        found_at = 0; found_generation = 0; found_row = 0;
        link = 0; link_generation = 0; link_sequence = 0;
        sealed = false; live = false; right = false
    }
}
#endif

/* ---- blocks_abandon() in blocks.c ---- */

#ifdef REAPER
/* Kills writer 1 at any point, and takes back its blocks while writer 0 goes on. */
proctype reaper()
{
    byte at, seen_state, last_row, last_ticket;
    dead = 1;
    /* Nobody else changes a dead writer's open or claimed block, so these loads cannot be torn. */
    do
    :: d_step { at < BLOCKS && (HERE.owner != dead || HERE.state % SEALED == FREE) -> at++ }
    :: d_step {
            at < BLOCKS && HERE.owner == dead && HERE.state % SEALED != FREE ->
            seen_state = HERE.state;
            last_row = (seen_state == OPEN && HERE.committed > 1 -> HERE.committed - 1 : 0);
            last_ticket = HERE.ticket[last_row]
        }
#ifndef MUTANT_REAPER_DOES_NOT_INDEX
        if
        :: last_row > 0 -> index_install(last_ticket, at, last_row)
        :: else
        fi;
#endif
        d_step {
            HERE.state = (seen_state == OPEN -> SEALED : FREE);
            /* From now on its last committed step must be found, acknowledged or not. */
            acknowledged = acknowledged | (last_row > 0) << last_ticket;
            seen_state = 0;
            last_row = 0;
            last_ticket = 0
        }
    :: at == BLOCKS -> break
    od;
    atomic {
        for (i : 0 .. BLOCKS - 1) {
            CHECK(no_block_leaks, blocks[i].owner != dead || blocks[i].state % SEALED == FREE)
        }
        reaped = true
    }
}
#endif

/* ---- What holds in every state ---- */

#define NAMED(t) blocks[ENTRY(t).number]
#define IS_COMMITTED(t)                                                                            \
    (NAMED(t).state >= OPEN && ENTRY(t).row < NAMED(t).committed &&                                \
     NAMED(t).ticket[ENTRY(t).row] == t && NAMED(t).frame[ENTRY(t).row] == frame_of[t])

proctype invariants()
{
    do
    :: d_step {
            for (i : WINDOW_LOW .. head - 1) {
                holds = ENTRY(i).lap == LAP(i);
                CHECK(held_steps_are_found,
                      !(acknowledged >> i & 1) || (holds && IS_COMMITTED(i)));
                CHECK(entries_name_committed_rows, !holds || IS_COMMITTED(i))
            }
            holds = false;
            for (i : 0 .. BLOCKS - 1) {
                holds = holds || blocks[i].state == FREE || blocks[i].state == SEALED
            }
            CHECK(a_block_can_be_claimed, holds)
        }
    od
}

/* The writers first fill the ring by turns, so that every later claim has to reuse a block. */
init
{
    byte w;
    WRITER_LOCALS;
    atomic {
        streams[1].last_frame = 100;
        do
        :: head < WARM_UP -> w = head % WRITERS; write_step()
        :: else -> break
        od;
        run invariants();
        run writer(0, STEPS_0);
        run writer(1, STEPS_1);
#ifdef READER
        run reader();
#endif
#ifdef REAPER
        run reaper();
#endif
    }
}
