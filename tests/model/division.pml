/*
 * Blocks and cells grow towards each other in one room, while writers take tickets. Each inline is
 * named after the C function that it follows. A block is as large as a cell here.
 */
#include "check.pml"

#define STEPS 3
#define SLOTS 5
#define ROOM 6
#define BLOCKS 4

byte head, seats_touched;
byte blocks, cells; /* the two halves of `division` */

/* What only the checks know: 1 + the last cell and the last block that have been written to. */
byte cells_used, blocks_used;

hidden byte cells_and_blocks_keep_apart;
hidden byte steps_keep_their_cells;

#define LEAST(a, b) ((a) < (b) -> (a) : (b))
#define UNCHANGED (blocks == seen_blocks && cells == seen_cells)

inline division_add_blocks()
{
    do
    :: d_step { seen_blocks = blocks; seen_cells = cells }
        atomic {
            if
            :: seen_blocks == BLOCKS || seen_blocks + seen_cells >= ROOM -> break
            :: else
            fi;
            if
#ifdef MUTANT_COUNT_APART
            :: blocks == seen_blocks ->
#else
            :: UNCHANGED ->
#endif
                blocks++;
                blocks_used = blocks;
                CHECK(cells_and_blocks_keep_apart, cells_used + blocks_used <= ROOM);
                break
            :: else
            fi
        }
    od
}

/* With index_make_room(). Each writer takes one ticket after this, so none gets to `wanted`. */
inline division_add_cells()
{
    wanted = head;
#ifdef MUTANT_COVER_ONE_TICKET
    wanted++;
#else
    wanted = wanted + seats_touched;
#endif
    do
    :: d_step { seen_blocks = blocks; seen_cells = cells }
        atomic {
            wanted = LEAST(LEAST(wanted, SLOTS), ROOM - seen_blocks);
            if
            :: wanted <= seen_cells -> break
            :: wanted > seen_cells && UNCHANGED -> cells = wanted; break
            :: else
            fi
        }
    od
}

proctype writer()
{
    byte steps, wanted, seen_blocks, seen_cells, ticket, cell;
    seats_touched++;
    for (steps : 1 .. STEPS) {
        do
        :: blocks < BLOCKS -> division_add_blocks()
        :: break
        od;
        division_add_cells();
        atomic { ticket = head; head++; wanted = 0; seen_blocks = 0; seen_cells = 0 }
        /* cell_number(), for the writer */
        d_step {
            cell = ticket % cells;
            cells_used = (cell < cells_used -> cells_used : cell + 1);
            CHECK(cells_and_blocks_keep_apart, cells_used + blocks_used <= ROOM)
        }
        /* and for a reader, at any later time */
        d_step {
            CHECK(steps_keep_their_cells, ticket % cells == cell);
            ticket = 0;
            cell = 0
        }
    }
}

init
{
    atomic { run writer(); run writer() }
}
