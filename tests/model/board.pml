/*
 * One environment on the board, as in python/ext/stepper.c and dispatcher.c. The learner sends
 * steps, which may end the episode and are then reset in the same step, and makes one call. Workers
 * are killed at any point, and the next goes on from the board alone. A step adds 1 to the
 * observation, and a reset gives a new multiple of 10.
 */
#include "check.pml"

#define FINAL 2
#define LOST 0 /* the info of a step that the next worker reports */

typedef observation { byte half[2] };
observation buffers[3];
byte from, to, queued, finished, asked, begun, answered;
bool has_stepped, terminated, truncated, has_final;
byte final_info;

byte episodes = 1, calls_made, kills;
bool killed;

hidden byte observations_are_whole, results_follow, ended_steps_keep_their_info, calls_are_made_once;

inline put(buffer, first, second)
{
    buffers[buffer].half[0] = first;
    buffers[buffer].half[1] = second
}

inline put_final(buffer)
{
    put(FINAL, buffers[buffer].half[0], buffers[buffer].half[1])
}

inline cut_short()
{
    info = LOST;
    if
    :: !has_stepped -> put_final(from); terminated = false; truncated = true
    :: has_stepped && !terminated && !truncated ->
#ifdef MUTANT_TRUNCATE_BEFORE_COPY
        truncated = true; put_final(to)
#else
        put_final(to); truncated = true
#endif
    :: else
    fi
}

inline take_step()
{
    d_step { at++; info = at };
    if
    :: terminated = true
    :: terminated = false
    fi;
    truncated = false;
#ifdef MUTANT_STEPPED_BEFORE_COPY
    has_stepped = true;
#endif
    put((terminated -> FINAL : to), at, at);
    has_stepped = true
}

inline advance()
{
    if
    :: !has_final ->
        if
        :: at == 0 -> cut_short()
        :: else -> take_step()
        fi;
        if
        :: terminated || truncated ->
#ifdef MUTANT_FINAL_BEFORE_INFO
            has_final = true;
#endif
            final_info = info;
            has_final = true
        :: else
        fi
    :: else
    fi;
    if
    :: has_final -> d_step { episodes++; at = 10 * episodes }; put(to, at, at)
    :: else
    fi
}

active proctype worker()
{
    byte at = 10, info; /* 0 in a worker that has not reset it */
    bool is_again;
restart:
    {
end:    do
        :: queued > finished -> advance(); finished++
        :: asked > answered && queued == finished ->
            d_step { is_again = begun == asked; begun = asked };
            if
#ifndef MUTANT_CALL_AGAIN
            :: is_again
#endif
            :: else -> d_step { calls_made++; CHECK(calls_are_made_once, calls_made == 1) }
            fi;
            answered++
        od
    } unless { atomic { killed -> killed = false; at = 0; info = 0; is_again = false } };
    goto restart
}

active proctype killer()
{
end: do
    :: atomic { kills < KILLS && !killed -> kills++; killed = true }
    od
}

active proctype learner()
{
    byte last = 10, led_to, sent;
    d_step { put(0, last, last) };
    for (sent : 1 .. STEPS) {
        d_step {
            from = to;
#ifndef MUTANT_ONE_BUFFER
            to = !from;
#endif
            has_stepped = false;
            has_final = false;
            final_info = NONE;
            queued++
        };
        d_step {
            finished == queued;
            led_to = buffers[(has_final -> FINAL : to)].half[0];
            CHECK(observations_are_whole, led_to == buffers[(has_final -> FINAL : to)].half[1] &&
                                          buffers[to].half[0] == buffers[to].half[1]);
            CHECK(results_follow, led_to == last + 1 || (led_to == last && truncated));
            CHECK(ended_steps_keep_their_info,
                  !has_final || final_info == led_to || final_info == LOST);
            last = buffers[to].half[0]
        }
    };
    asked++;
    answered == asked
}
