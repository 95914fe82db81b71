/*
 * A new stream going on in a closed stream's block, and victims kept between claims. Each inline
 * is named after the C function in shm/log/ that it follows. ring.pml has the index.
 *
 * Streams 1 to HOLDERS hold one seat in turn. Stream 0 has another, and claims CLAIMS blocks.
 * A scenario sets those two, OLDER (see init) and any of READER and REAPER.
 */
#include "check.pml"

#define BLOCKS 5
#define ROWS 4
#define KEPT 2
#define STREAMS (HOLDERS + 1)
#define TICKETS (BLOCKS + 2 * HOLDERS)

/* ---- The region ---- */

typedef block {
    byte generation, state, owner; /* one word; a stream's number stands for its seat and epoch */
    byte count;                    /* one word, with the next two */
    bool closed, shared;
    byte next, next_generation; /* one word; `next` is 1 + the block, or 0 */
    byte end_ticket, stream, sequence;
    byte previous, previous_generation; /* in row 0 */
    byte name[ROWS];                    /* a step's ticket, or else the row's stream */
    byte position[ROWS]                 /* 1 + a step's position in its episode, or else 0 */
};

block blocks[BLOCKS];
byte head, low;
byte holder = 1;                  /* of the shared seat */
byte left_block, left_generation; /* one word in that seat */

/* ---- Each writer's own memory ---- */

typedef stream_state {
    byte open_block = NONE;
    byte rows, steps
};

stream_state streams[STREAMS];
#define ME streams[w]
#define MINE blocks[ME.open_block]

/* ---- What only the checks know ---- */

typedef step_facts {
    byte stream, position, in_block, generation, row /* generation is 0 until it is committed */
};

step_facts facts[TICKETS];
byte dead = NONE;
byte finished;             /* a bit per stream that will commit no more */
byte undisturbed[STREAMS]; /* a bit per block that has stayed sealed since the last scan began */

hidden byte only_owners_write, held_steps_are_kept, eviction_takes_the_oldest,
    steps_name_their_stream, walks_keep_to_one_stream, closed_streams_end, the_end_is_real;

#ifdef MUTANT_REOPEN_KEEPS_THE_OWNER
#define OWNS(b) (blocks[b].state == OPEN)
#else
#define OWNS(b) (blocks[b].state == OPEN && blocks[b].owner == w)
#endif

inline disturb(b)
{
    for (i : 0 .. STREAMS - 1) {
        undisturbed[i] = undisturbed[i] & ~(1 << b)
    }
}

/* ---- claim.c ---- */

typedef victim {
    byte number = NONE;
    byte generation, state, owner;
    byte end_ticket = NONE
};

#define SAME_WORD(a, b) (a.generation == b.generation && a.state == b.state && a.owner == b.owner)

inline copy(to, from)
{
    to.number = from.number;
    to.generation = from.generation;
    to.state = from.state;
    to.owner = from.owner;
    to.end_ticket = from.end_ticket
}

victim nobody;

/* appraise() in two steps, which leave its answer in `chosen`. */
inline load_word(b)
{
    chosen.number = b;
    chosen.generation = blocks[b].generation;
    chosen.state = blocks[b].state;
    chosen.owner = blocks[b].owner
}

inline load_ticket(b)
{
    if
    :: chosen.state == FREE || (chosen.state == SEALED && blocks[b].end_ticket <= seen_low) ->
        chosen.end_ticket = 0
#ifdef MUTANT_APPRAISE_LOOKS_ONCE
    :: chosen.state == SEALED && blocks[b].end_ticket > seen_low ->
#else
    :: chosen.state == SEALED && blocks[b].end_ticket > seen_low && SAME_WORD(chosen, blocks[b]) ->
#endif
        chosen.end_ticket = blocks[b].end_ticket
    :: else -> copy(chosen, nobody)
    fi
}

inline take_first_kept()
{
    copy(chosen, kept[0]);
    copy(kept[0], kept[1]);
    copy(kept[1], nobody)
}

inline scan()
{
    d_step {
        seen_low = low;
        undisturbed[w] = 0;
        for (i : 0 .. BLOCKS - 1) {
            undisturbed[w] = undisturbed[w] | (blocks[i].state == SEALED) << i
        }
    }
    do
    :: d_step { at < BLOCKS && kept[KEPT - 1].end_ticket != 0 -> load_word(at) }
        d_step {
            load_ticket(at);
            if
            :: chosen.end_ticket < kept[0].end_ticket ->
                copy(kept[1], kept[0]);
                copy(kept[0], chosen)
            :: chosen.end_ticket >= kept[0].end_ticket && chosen.end_ticket < kept[1].end_ticket ->
                copy(kept[1], chosen)
            :: else
            fi;
            copy(chosen, nobody);
            at++
        }
    :: atomic {
            at == BLOCKS || kept[KEPT - 1].end_ticket == 0 ->
            d_step { at = 0; seen_low = 0; take_first_kept() }
            break
        }
    od
}

/* The ring is short of memory. With two victims to a scan, at most one is left. */
inline next_kept()
{
    d_step { seen_low = low; load_word(kept[0].number) }
    d_step {
        load_ticket(kept[0].number);
#ifndef MUTANT_KEPT_WORD_IS_IGNORED
        if
        :: !SAME_WORD(chosen, kept[0]) -> copy(chosen, nobody)
        :: else
        fi;
#endif
        copy(kept[0], nobody);
        seen_low = 0
    }
}

/* Leaves `at` on the block. */
inline block_claim()
{
    do
    :: chosen.number == NONE && kept[0].number != NONE -> next_kept()
    :: chosen.number == NONE && kept[0].number == NONE ->
#ifdef READER
        /* To keep the search small. */
        atomic { scan() }
#else
        scan()
#endif
    :: d_step {
            /* try_claim() */
            chosen.number != NONE ->
            if
            :: chosen.end_ticket > low ->
                for (i : 0 .. BLOCKS - 1) {
                    CHECK(eviction_takes_the_oldest,
                          !(undisturbed[w] >> i & 1) || blocks[i].end_ticket >= chosen.end_ticket)
                }
                low = chosen.end_ticket
            :: else
            fi
        }
        atomic {
            if
            :: SAME_WORD(chosen, blocks[chosen.number]) ->
                d_step {
                    at = chosen.number;
                    blocks[at].generation++;
                    blocks[at].state = CLAIMED;
                    blocks[at].owner = w;
                    disturb(at);
                    for (i : low .. head - 1) {
                        CHECK(held_steps_are_kept, !facts[i].generation || facts[i].in_block != at)
                    }
                    copy(chosen, nobody)
                }
                break
            :: else -> d_step { copy(chosen, nobody) }
            fi
        }
    od
}

/* ---- stream.c ---- */

inline commit_rows()
{
    CHECK(only_owners_write, OWNS(ME.open_block));
    ME.rows++;
    MINE.count = ME.rows;
    MINE.closed = false;
    MINE.shared = inherited
}

inline stream_next_block()
{
    block_claim();
    atomic {
        blocks[at].count = 0;
        blocks[at].closed = false;
        blocks[at].shared = false;
        blocks[at].next = 0;
        blocks[at].next_generation = 0;
        blocks[at].end_ticket = 0;
        blocks[at].stream = w;
        blocks[at].sequence = (ME.open_block == NONE -> 0 : MINE.sequence + 1)
    }
    blocks[at].state = OPEN;
    /* link_and_seal(). No reader looks at row 0 before it is committed. */
    if
    :: d_step {
            ME.open_block != NONE ->
            CHECK(only_owners_write, OWNS(ME.open_block));
            MINE.next = at + 1;
            MINE.next_generation = blocks[at].generation;
            blocks[at].previous = ME.open_block + 1;
            blocks[at].previous_generation = MINE.generation
        }
        d_step { MINE.state = SEALED; ME.open_block = at; at = 0; ME.rows = 0; inherited = false }
    :: d_step { ME.open_block == NONE -> ME.open_block = at; at = 0; MINE.previous = 0 }
    fi
}

inline stream_commit_observation()
{
    d_step { MINE.name[ME.rows] = w; MINE.position[ME.rows] = 0 }
    d_step { commit_rows() }
}

inline write_step()
{
    if
    :: ME.rows == ROWS -> stream_next_block(); stream_commit_observation()
    :: else
    fi;
    d_step {
        MINE.name[ME.rows] = head;
        MINE.position[ME.rows] = ME.steps + 1;
        head++
    }
    MINE.end_ticket = MINE.name[ME.rows] + 1;
    d_step {
        i = MINE.name[ME.rows];
        facts[i].stream = w;
        facts[i].position = ME.steps;
        facts[i].in_block = ME.open_block;
        facts[i].generation = MINE.generation;
        facts[i].row = ME.rows;
        ME.steps++;
        commit_rows()
    }
}

#define LEFT blocks[at - 1]
#define REOPENS (at && LEFT.generation == chosen.generation && LEFT.state == SEALED)

inline stream_inherit_block()
{
    d_step {
        at = left_block;
        chosen.generation = left_generation;
        left_block = 0;
        left_generation = 0
    }
    /* block_reopen() */
#ifdef MUTANT_REOPEN_BY_STORE
    inherited = REOPENS;
#endif
    d_step {
#ifndef MUTANT_REOPEN_BY_STORE
        inherited = REOPENS;
#endif
        if
        :: inherited ->
            ME.open_block = at - 1;
            MINE.generation = chosen.generation;
            MINE.state = OPEN;
#ifndef MUTANT_REOPEN_KEEPS_THE_OWNER
            MINE.owner = w;
#endif
            disturb(ME.open_block);
            ME.rows = MINE.count
        :: else
        fi;
        at = 0;
        chosen.generation = 0
    }
}

inline reset()
{
    if
    :: ME.open_block == NONE || ME.rows == ROWS -> stream_next_block()
    :: else
    fi;
    stream_commit_observation()
}

inline stream_close()
{
    d_step {
        CHECK(only_owners_write, OWNS(ME.open_block));
        finished = finished | 1 << w;
#ifndef MUTANT_NO_CLOSED_BIT
        MINE.closed = true
#endif
    }
    d_step { left_block = ME.open_block + 1; left_generation = MINE.generation }
    MINE.state = SEALED;
    d_step { ME.open_block = NONE; ME.rows = 0; inherited = false; holder++ }
}

#define WRITER_LOCALS                                                                              \
    victim chosen, kept[KEPT];                                                                     \
    byte at, seen_low;                                                                             \
    bool inherited

/* As a stream may, it ends each block early. */
inline step_in_new_block()
{
    stream_next_block();
    stream_commit_observation();
    write_step()
}

proctype evictor()
{
    byte w, claims;
    WRITER_LOCALS;
    do
    :: atomic { claims < CLAIMS -> claims++ } stream_next_block(); stream_commit_observation()
    od
}

#define FIRST_HOLDER_PID 2

/* The first has its block already. Each writes up to two more steps, so the block may be full. */
proctype seat_holder(byte w) provided (_pid != FIRST_HOLDER_PID + dead - 1)
{
    byte left = 2;
    WRITER_LOCALS;
    holder == w;
    if
    :: w > 1 -> stream_inherit_block(); reset()
    :: else
    fi;
    do
    :: atomic { left > 0 -> left-- } write_step()
    :: atomic { left = 0; break }
    od;
    stream_close()
}

/* ---- blocks_abandon() in blocks.c ---- */

#ifdef REAPER
/* Kills the seat's holder at any point. Nobody else changes the blocks that it has open. */
proctype reaper()
{
    byte at;
    d_step { holder < HOLDERS -> dead = holder; finished = finished | 1 << dead }
    do
    :: d_step {
            at < BLOCKS ->
            if
            :: blocks[at].owner == dead && blocks[at].state == OPEN -> blocks[at].state = SEALED
            :: blocks[at].owner == dead && blocks[at].state == CLAIMED -> blocks[at].state = FREE
            :: else
            fi;
            at++
        }
    :: atomic { at == BLOCKS -> holder++; break }
    od
}
#endif

/* ---- cursor.c ---- */

#ifdef READER
#define HERE blocks[at]
#define UNCHANGED (HERE.generation == at_generation)
#define WANTED facts[wanted]

/* Its copies are checked against the generation, so each is one step with that check. */
inline cursor_stand()
{
    at_stream = HERE.stream;
#ifndef MUTANT_STREAM_OF_THE_ENTRY
    if
    :: HERE.shared ->
        at_stream = HERE.name[(row > HERE.position[row] -> row - HERE.position[row] : 0)]
    :: else
    fi
#endif
}

inline arrive(distance)
{
    CHECK(walks_keep_to_one_stream, facts[HERE.name[row]].stream == WANTED.stream &&
                                    facts[HERE.name[row]].position == WANTED.position + distance)
}

inline reach_the_end()
{
    CHECK(the_end_is_real, finished >> WANTED.stream & 1 &&
                           streams[WANTED.stream].steps == WANTED.position + 1)
}

inline enter(b)
{
    at = b;
    at_generation = HERE.generation;
    at_sequence = HERE.sequence;
    row = 0
}

inline cursor_next()
{
    do
    :: sealed = HERE.state == SEALED;
        atomic {
            if
            :: !UNCHANGED -> goto seek
            :: UNCHANGED && row + 1 < HERE.count ->
                row++;
                if
#ifndef MUTANT_NO_STREAM_CHECK
                :: HERE.shared && !HERE.position[row] && HERE.name[row] != at_stream ->
                    reach_the_end();
                    goto done
#endif
                :: HERE.position[row] -> arrive(1); goto done
                :: else -> sealed = false
                fi
            :: UNCHANGED && row + 1 >= HERE.count && HERE.closed -> reach_the_end(); goto done
            :: UNCHANGED && row + 1 >= HERE.count && !HERE.closed && !sealed ->
                CHECK(closed_streams_end, !was_closed);
                goto done
            :: else
            fi
        }
        /* follow_link() */
        atomic {
            if
            :: !sealed
            :: sealed && UNCHANGED && HERE.next == 0 -> reach_the_end(); goto done
            :: sealed && UNCHANGED && HERE.next && blocks[HERE.next - 1].state >= OPEN &&
               blocks[HERE.next - 1].generation == HERE.next_generation &&
               blocks[HERE.next - 1].stream == at_stream ->
                enter(HERE.next - 1);
                sealed = false
            :: else ->
                /* seek_successor(), whose scans ring.pml takes apart. */
seek:           sealed = false;
                holds = NONE;
                for (i : 0 .. BLOCKS - 1) {
                    if
                    :: blocks[i].state >= OPEN && blocks[i].stream == at_stream &&
                       blocks[i].sequence > at_sequence &&
                       (holds == NONE || blocks[i].sequence < blocks[holds].sequence) -> holds = i
                    :: else
                    fi
                }
                if
                :: wanted < low -> goto done
                :: wanted >= low && holds != NONE -> enter(holds)
                :: wanted >= low && holds == NONE && holder == at_stream -> goto done
                :: else -> reach_the_end(); goto done
                fi
            fi
        }
    od
}

/* Without its last checks of stream and ticket, which are only for a damaged ring. */
inline cursor_previous()
{
    d_step {
        if
        :: !UNCHANGED || WANTED.position == 0 -> row = 0
        :: UNCHANGED && WANTED.position > 0 && row > 1 -> row--
        :: UNCHANGED && WANTED.position > 0 && row == 1 ->
            at_generation = HERE.previous_generation;
            at = HERE.previous - 1;
            row = NONE
        fi
    }
    d_step {
        if
        :: row == NONE -> row = HERE.count - 1
        :: else
        fi;
        if
        :: UNCHANGED && HERE.position[row] -> arrive(-1)
        :: else
        fi
    }
}

/* From any held step of the shared seat's streams, one step forward or back. */
proctype reader()
{
    byte wanted, at, at_generation, at_stream, at_sequence, row;
    bool sealed, was_closed;
    atomic {
        wanted = low;
        do
        :: wanted < head -> wanted++
        :: wanted < head && WANTED.generation && WANTED.stream > 0 -> break
        :: wanted >= head -> goto done
        od;
        enter(WANTED.in_block);
        row = WANTED.row;
        cursor_stand();
        CHECK(steps_name_their_stream, at_stream == WANTED.stream);
        was_closed = holder > at_stream
    }
    if
    :: cursor_next()
    :: cursor_previous()
    fi;
done:
    atomic {
        wanted = 0; at = 0; at_generation = 0; at_stream = 0; at_sequence = 0; row = 0;
        sealed = false; was_closed = false
    }
}
#endif

/* One step in each block. The seat's block has the oldest step but for OLDER others. */
init
{
    byte w;
    WRITER_LOCALS;
    atomic {
        do
        :: head < BLOCKS -> w = head == OLDER; step_in_new_block()
        :: else -> break
        od;
        run evictor();
        for (w : 1 .. HOLDERS) {
            run seat_holder(w)
        }
#ifdef READER
        run reader();
#endif
#ifdef REAPER
        run reaper();
#endif
    }
}
