/*
 * A column of one word, as in shm/side/columns.c. Two writers put a lap each into one slot, and an
 * updater replaces the first lap's value. A value is ten times the lap that it is meant for.
 */
#include "check.pml"

byte lap, value; /* one word */
byte latest_lap;

hidden byte values_keep_to_their_lap, later_laps_stay;

#define UNCHANGED (lap == seen_lap && value == seen_value)

inline load()
{
    d_step { seen_lap = lap; seen_value = value }
}

inline store(new_lap, new_value)
{
    lap = new_lap;
    value = new_value;
    CHECK(values_keep_to_their_lap, value / 10 == lap);
    CHECK(later_laps_stay, lap >= latest_lap);
    latest_lap = lap
}

proctype word_column_put(byte my_lap)
{
    byte seen_lap, seen_value;
    do
    :: load();
        if
#ifdef MUTANT_PUT_OVER_ANY_LAP
        :: atomic { UNCHANGED -> store(my_lap, 10 * my_lap); break }
#else
        :: seen_lap >= my_lap -> break
        :: atomic { seen_lap < my_lap && UNCHANGED -> store(my_lap, 10 * my_lap); break }
#endif
        :: !UNCHANGED
        fi
    od
}

proctype word_column_replace(byte my_lap)
{
    byte seen_lap, seen_value;
    do
    :: load();
        if
        :: seen_lap != my_lap -> break
#ifdef MUTANT_LAP_IN_ANOTHER_WORD
        :: atomic { seen_lap == my_lap -> store(lap, 10 * my_lap + 1); break }
#else
        :: atomic { seen_lap == my_lap && UNCHANGED -> store(my_lap, 10 * my_lap + 1); break }
#endif
        :: !UNCHANGED
        fi
    od
}

init
{
    atomic {
        run word_column_put(1);
        run word_column_put(2);
        run word_column_replace(1)
    }
}
