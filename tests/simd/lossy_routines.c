/* How to call the routines of lossy frames. Any bits are fair input, as all sums wrap. */
#include "tests/simd/trial.h"

#include "lib/simd/lossy.h"

#include <string.h>

static sheaf *random_sheaf(trial *it)
{
    sheaf *made = (sheaf *)small_array(it, sizeof *made, 1 + draw(it, 8));
    for (size_t c = 0; c < 3; c++)
        made->live[c] = 1 + (uint32_t)draw(it, draw(it, 2) ? POSITIONS : SMOOTH_POSITIONS);
    return made;
}

static const tile_values *random_flags(trial *it)
{
    tile_values *flags = (tile_values *)array(it, sizeof *flags);
    for (size_t i = 0; i < SHEAF_TILES; i++)
        flags->of[i] = draw(it, 2) ? UINT16_MAX : 0;
    return flags;
}

static size_t canvas_bytes(const canvas *on)
{
    return on->planes * SHEAF_TILES * POSITIONS;
}

static canvas random_canvas(trial *it)
{
    canvas on = {.planes = draw(it, 3) ? 3 : 1, .bypass_cache = !draw(it, 4)};
    on.is_interleaved = on.planes == 3 && draw(it, 2);
    size_t strip_bytes = STRIP_WIDTH * (on.is_interleaved ? 3 : 1);
    uint8_t *pixels = array(it, canvas_bytes(&on));
    for (size_t i = 0; i < SHEAF_STRIPS; i++)
        on.strips[i] = (strip){pixels + i * strip_bytes, SHEAF_STRIPS * strip_bytes,
                               (size_t)SHEAF_TILES * POSITIONS};
    return on;
}

void try_restore_tiles(trial *it)
{
    sheaf *to = random_sheaf(it);
    plane_lines lines = {.live = to->live[0], .wide = (uint32_t)draw(it, to->live[0] + 1)};
    lines.bytes = array(it, (size_t)(lines.live + lines.wide) * SHEAF_TILES);
    const tile_values *keyed = random_flags(it);
    size_t held = draw(it, POSITIONS + 1);
    TIMED(it, it->level->lossy->restore(to->planes, lines, keyed, held, to->live[1]));
    record(it, to->planes, sizeof *to->planes);
}

void try_paint(trial *it)
{
    sheaf *from = random_sheaf(it);
    canvas to = random_canvas(it);
    multipliers scale;
    for (size_t i = 0; i < (size_t)3 * POSITIONS; i++)
        scale.of[i / POSITIONS][i % POSITIONS] = (uint32_t)draw(it, 64) * 0x10001;
    TIMED(it, it->level->lossy->paint(&to, from, &scale));
    record(it, to.strips[0].pixels, canvas_bytes(&to));
}

void try_analyse(trial *it)
{
    sheaf *to = random_sheaf(it);
    canvas from = random_canvas(it);
    TIMED(it, it->level->lossy->analyse(to, &from));
    record(it, to->planes, sizeof to->planes);
}

void try_round(trial *it)
{
    sheaf *three = random_sheaf(it);
    rounding *rules = (rounding *)array(it, POSITIONS * sizeof *rules);
    for (size_t at = 0; at < POSITIONS; at++)
        rules[at].shift %= 16;
    const sheaf_plane *key = draw(it, 2) ? &three->planes[2] : NULL;
    TIMED(it, it->level->lossy->round(three->planes, &three->planes[1], key, rules));
    record(it, three->planes, sizeof *three->planes);
}

static sheaf_choices random_choices(trial *it)
{
    sheaf_choices choices = {.planes = 3};
    choices.alone = random_sheaf(it);
    choices.near = random_sheaf(it);
    choices.key = random_sheaf(it);
    return choices;
}

void try_weigh_tiles(trial *it)
{
    sheaf_choices choices = random_choices(it);
    tile_values savings;
    TIMED(it, it->level->lossy->weigh(&savings, &choices));
    record(it, &savings, sizeof savings);
}

void try_write_lines(trial *it)
{
    size_t bytes = (size_t)POSITIONS * SHEAF_TILES;
    sheaf_choices choices = random_choices(it);
    const tile_values *keyed = random_flags(it);
    uint8_t *lines = array(it, 2 * bytes);
    TIMED(it, it->level->lossy->write_lines(lines, lines + bytes, &choices, 1, keyed));
    record(it, lines, 2 * bytes);
}
