/* The host validates every piece. The GPU's decoders must keep to their bounds even if it did not.
 */
#include "learner/cuda/arguments.h"
#include "learner/cuda/invented.h"
#include "lib/codec/codec.h"
#include "lib/codec/lossy.h"
#include "lib/codec/packed.h"
#include "lib/random.h"
#include "tests/cuda/ptx/decoding.h"
#include "tests/expand/check.h"

#include <stdlib.h>

static uint8_t frame[1 << 17];
static uint8_t wanted[sizeof frame];
static const uint8_t plain_key[sizeof frame] = {1, 2, 3};

/* Cut it short, or change a few bytes. Those at its start steer the most. */
static void damage(piece_bytes *it, uint64_t seed)
{
    if (seed % 8 == 0)
        it->bytes = random_below(random_at(seed, 0), it->bytes);
    for (uint64_t i = 1; i <= seed % 8; i++) {
        uint64_t bits = random_at(seed, i);
        size_t at = random_below(bits, bits % 2 ? min_u64(it->bytes, 48) : it->bytes);
        ((uint8_t *)it->data)[at] = bits % 6 < 2 ? 255 : (uint8_t)(bits >> 8);
    }
}

static void decode(const frame_planes *shape, bool is_lossy, piece_bytes own, piece_bytes key)
{
    assert_true(decode_as_a_gpu(shape, is_lossy, own, key, frame));
    free((void *)own.data);
    if (is_lossy)
        free((void *)key.data);
}

static void damaged_packed_pieces_stay_in_bounds(void **state)
{
    (void)state;
    static const frame_planes shapes[] = {
        {1, 17 * 19, 3, 19, 1, 9}, {2, 16 * 16, 1, 16, 2, 0}, {1, 5, 1, 5, 1, 0}};
    for (uint64_t seed = 0; seed < 240; seed++) {
        const frame_planes *shape = &shapes[seed % 3];
        piece_bytes own = invent_packed(shape, seed);
        damage(&own, seed);
        decode(shape, false, own, (piece_bytes){plain_key, packed_frame_bytes(shape)});
    }
}

static void damaged_lossy_pieces_stay_in_bounds(void **state)
{
    (void)state;
    static const frame_planes shapes[] = {
        {1, 17 * 19, 3, 19, 1, 0}, {1, 70 * 33, 1, 33, 1, 0}, {3, 1030, 1, 1, 1, 0}};
    for (uint64_t seed = 0; seed < 120; seed++) {
        const frame_planes *shape = &shapes[seed % 7 ? seed % 2 : 2];
        piece_bytes own = invent_lossy(shape, true, seed);
        piece_bytes key = invent_lossy(shape, false, seed + 1);
        damage(seed % 3 ? &own : &key, seed);
        decode(shape, true, own, key);
    }
}

static void the_largest_bands_fit_in_shared_memory(void **state)
{
    (void)state;
    frame_planes colour = {1, 128 * 64, 3, 128, 1, 0};
    frame_planes grey = {1, BAND_ROOM, 1, 128, 1, 0};
    uint8_t *work = allocate_work(max_u64(lossy_decoding_bytes(), packed_work_bytes(&grey)));
    /* These seeds give every line of a lossy band, and each density. */
    for (uint64_t seed = 15; seed < 15 + 5 * 16; seed += 16) {
        lossy_frame both = {invent_lossy(&colour, true, seed), invent_lossy(&colour, false, seed)};
        lossy_decode(&simd_portable, &colour, both, wanted, false, work);
        decode(&colour, true, both.own, both.key);
        assert_memory_equal(frame, wanted, packed_frame_bytes(&colour));

        piece_bytes own = invent_packed(&grey, seed);
        assert_true(packed_decode(&simd_portable, &grey, own.data, own.bytes,
                                  (packed_target){.frame = wanted}, work));
        decode(&grey, false, own, (piece_bytes){0});
        assert_memory_equal(frame, wanted, packed_frame_bytes(&grey));
    }
    free(work);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damaged_packed_pieces_stay_in_bounds),
        cmocka_unit_test(damaged_lossy_pieces_stay_in_bounds),
        cmocka_unit_test(the_largest_bands_fit_in_shared_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
