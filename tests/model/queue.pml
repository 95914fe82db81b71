/*
 * A queue: tickets under the capacity rule, release marks, reuse of released blocks, and the
 * recount after a death. Each inline is named after the C function in shm/log/ that it follows.
 *
 * A scenario sets CAPACITY, STEPS_0, STEPS_1 and either of WRITER_DIES and CONSUMER_DIES.
 */
#include "check.pml"

#define WRITERS 2
#define BLOCKS 3 /* fewer than a ring would have, so that they are reused sooner */
#define ROWS 3   /* a context and two steps */
#define TICKETS (STEPS_0 + STEPS_1)

/* ---- The region ---- */

typedef block {
    byte generation, state, owner; /* one word */
    byte step_end;
    byte mark_generation, mark; /* one word: `released` */
    byte end_ticket[ROWS]       /* 1 + a row's ticket, or 0 for a row that is no step */
};

block blocks[BLOCKS];
byte head, released, recounts_due;
bool publishing[WRITERS];
bool writer_is_dead; /* writer 1 is killed, and its seat marked */

/* ---- What only the checks know ---- */

typedef step_facts {
    bool held; /* committed, and not yet behind a mark */
    byte stream, in_block, row
};

step_facts facts[TICKETS];
byte held_steps[WRITERS];
bool has_finished[WRITERS];

hidden byte the_capacity_holds, held_steps_are_kept, the_count_is_exact, no_writer_is_stuck;

#define HERE blocks[at]

/* ---- claim.c and stream.c ---- */

#ifdef MUTANT_REUSE_ANY_SEALED_BLOCK
#define SPENT(b) true
#else
#define SPENT(b) (blocks[b].mark >= blocks[b].step_end)
#endif
#define CLAIMABLE(b) (blocks[b].state == FREE || (blocks[b].state == SEALED && SPENT(b)))

/* A scan or a kept victim may offer any block that costs nothing. The last is left until needed. */
inline block_claim()
{
    do
    :: atomic {
            if
            :: CLAIMABLE(0) -> at = 0
            :: CLAIMABLE(1) -> at = 1
            :: CLAIMABLE(2) && blocks[0].generation && blocks[1].generation -> at = 2
            fi;
            seen = HERE.generation
        }
        atomic {
            if
            :: HERE.generation == seen ->
                HERE.generation++;
                HERE.state = CLAIMED;
                HERE.owner = w;
                for (i : 0 .. TICKETS - 1) {
                    CHECK(held_steps_are_kept, !facts[i].held || facts[i].in_block != at)
                }
                /* backing_recycle(), on a file. */
                HERE.end_ticket[1] = 0;
                HERE.end_ticket[2] = 0;
                seen = 0;
                break
            :: else -> seen = 0; at = 0
            fi
        }
    od
}

inline stream_next_block()
{
    block_claim();
    atomic {
        HERE.step_end = 0;
        HERE.mark_generation = HERE.generation;
        HERE.mark = 0;
        HERE.state = OPEN
    }
    d_step {
        if
        :: open_block != NONE -> blocks[open_block].state = SEALED
        :: else
        fi;
        open_block = at;
        at = 0;
        rows = 1
    }
}

#define HAS_ROOM(ticket) (ticket < released + CAPACITY)

/* With no room it ends its publishing, waits until stream_admit() would pass, and begins again. */
inline stream_begin_steps()
{
    do
    :: d_step { HAS_ROOM(head) -> publishing[w] = true }
        seen = head;
        if
        :: HAS_ROOM(seen) ->
            atomic {
                if
#ifdef MUTANT_TICKET_BY_ADDING
                :: true -> seen = head; head++; break
#else
                :: head == seen -> head++; break
#endif
                :: else -> seen = 0
                fi
            }
        :: d_step { !HAS_ROOM(seen) -> publishing[w] = false; seen = 0 }
        fi
    od
}

inline stream_commit_step()
{
    atomic {
        blocks[open_block].end_ticket[rows] = seen + 1;
        facts[seen].held = true;
        facts[seen].stream = w;
        facts[seen].in_block = open_block;
        facts[seen].row = rows;
        held_steps[w]++;
        CHECK(the_capacity_holds, held_steps[0] + held_steps[1] <= CAPACITY);
        rows++;
        blocks[open_block].step_end = rows;
        seen = 0
    }
    d_step { publishing[w] = false; steps-- }
}

proctype writer(byte w; byte steps) provided (_pid == 1 || !writer_is_dead)
{
    byte open_block = NONE;
    byte rows = ROWS;
    byte at, seen;
    do
    :: steps > 0 && rows == ROWS -> stream_next_block()
    :: steps > 0 && rows < ROWS -> stream_begin_steps(); stream_commit_step()
    :: atomic {
            steps == 0 ->
            blocks[open_block].state = SEALED;
            has_finished[w] = true;
            open_block = 0;
            rows = 0;
            break
        }
    od
}

/* ---- reap_seat() in reaper.c ---- */

#ifdef WRITER_DIES
proctype reaper()
{
    d_step { !has_finished[1] -> writer_is_dead = true; has_finished[1] = true }
    recounts_due++;
    d_step {
        for (i : 0 .. BLOCKS - 1) {
            if
            :: blocks[i].owner == 1 && blocks[i].state == OPEN -> blocks[i].state = SEALED
            :: blocks[i].owner == 1 && blocks[i].state == CLAIMED -> blocks[i].state = FREE
            :: else
            fi
        }
    }
}
#endif

#ifdef CONSUMER_DIES
bool consumer_may_die = true;
#else
bool consumer_may_die;
#endif

/*
 * Its successor reaps the seat, and has none of its memory. To others, a death anywhere looks like
 * one just before the consumer's next store, so those are the places that are tried.
 */
inline replace_consumer()
{
    consumer_may_die -> consumer_may_die = false;
#ifndef MUTANT_NO_RECOUNT
    recounts_due++;
#endif
    at = 0; end = 0; seen = 0; steps = 0; done = 0
}

/* ---- queue.c ---- */

inline count_steps(begin, end, below)
{
    steps = 0;
    for (i : begin .. end - 1) {
        steps = steps + (HERE.end_ticket[i] != 0 && HERE.end_ticket[i] <= below)
    }
}

/* Only the consumer moves the mark of a block with held steps, so its exchange never fails. */
inline queue_release()
{
#ifndef MUTANT_COUNT_AFTER_MARKING
    d_step { count_steps(HERE.mark, end, TICKETS) }
#endif
    d_step {
        seen = HERE.mark;
        HERE.mark = end;
        for (i : 0 .. TICKETS - 1) {
            if
            :: facts[i].held && facts[i].in_block == at && facts[i].row < end ->
                facts[i].held = false;
                held_steps[facts[i].stream]--;
                facts[i].stream = 0;
                facts[i].in_block = 0;
                facts[i].row = 0
            :: else
            fi
        }
    }
#ifdef MUTANT_COUNT_AFTER_MARKING
    d_step { count_steps(seen, end, TICKETS) }
#endif
    if
    :: d_step { released = released + steps; at = 0; end = 0; seen = 0; steps = 0 }
    :: d_step { replace_consumer() }
    fi
}

#ifdef MUTANT_RECOUNT_WITHOUT_SETTLING
#define SETTLED(w) true
#else
#define SETTLED(w) (!publishing[w] || (w == 1 && writer_is_dead))
#endif

/* Only the consumer changes `released`, so this exchange never fails either. */
inline queue_recount()
{
    seen = head;
    /* seats_settle() */
    if
    :: SETTLED(0)
    :: !SETTLED(0) -> goto give_up
    fi;
    if
    :: SETTLED(1)
    :: !SETTLED(1) -> goto give_up
    fi;
    do
    :: d_step {
            at < BLOCKS ->
            count_steps(HERE.mark, HERE.step_end, seen);
            end = end + (HERE.state >= OPEN -> steps : 0);
            steps = 0;
            at++
        }
    :: atomic { at == BLOCKS -> released = (seen > end -> seen - end : 0); done = due; break }
    od;
give_up:
    atomic { at = 0; end = 0; seen = 0; due = 0 }
}

/* The consumer's walk is in ring.pml. Here it releases a stream's oldest held step, or two. */
inline choose_steps(w)
{
    i = 0;
    do
    :: facts[i].held && facts[i].stream == w ->
        at = facts[i].in_block;
        end = facts[i].row + 1;
        break
    :: else -> i++
    od;
    CHECK(held_steps_are_kept, HERE.mark < end && HERE.end_ticket[end - 1] == i + 1)
}

proctype consumer()
{
    byte at, end, seen, steps, due, done;
    do
    :: d_step { replace_consumer() }
    :: d_step { recounts_due != done -> due = recounts_due } queue_recount()
    :: atomic {
            if
            :: d_step { held_steps[0] -> choose_steps(0) }
            :: d_step { held_steps[1] -> choose_steps(1) }
            fi;
            if
            :: end = HERE.step_end
            :: end < HERE.step_end
            fi
        }
        queue_release()
    od
}

init
{
    atomic {
        run writer(0, STEPS_0);
        run writer(1, STEPS_1);
        run consumer();
#ifdef WRITER_DIES
        run reaper();
#endif
    }
    /* Once nobody can move, everything has been written and released. */
    d_step {
        timeout ->
        CHECK(the_count_is_exact, released == head);
        CHECK(no_writer_is_stuck, has_finished[0] && has_finished[1])
    }
}
