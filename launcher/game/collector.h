/* A collector that plays the built-in game at random. */
#pragma once

#include <pixring.h>

#define GAME_WORD "_game"
#define GAME_ACTION_FIELD 1 /* an int64 */

/* Create a ring with the game's fields. */
int game_ring_create(const pxr_ring_options *wanted, pxr_ring **ring, pxr_error *error);

/* `pixring _game`: play PIXRING_ENVS games into the ring PIXRING_NAME until it is shut down. */
int game_collector_main(void);
