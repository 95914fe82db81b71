/* What translated code calls and defines. */
#pragma once

#include "tests/cuda/ptx/machine.h"

#include <string.h>

#define PTX_LANES 32

/* Its registers follow it. */
typedef struct ptx_thread {
    uint32_t number;
    uint32_t offer; /* to a shuffle */
    uint8_t *local;
} ptx_thread;

enum ptx_ending { PTX_BRANCH, PTX_BARRIER, PTX_SHUFFLE, PTX_RETURN };

/* A basic block. It runs for the threads in these slots, and returns those that go to `taken`. */
typedef struct ptx_block {
    uint32_t (*run)(ptx_thread *const *warp, uint32_t slots);
    enum ptx_ending ending;
    uint32_t taken;
    uint32_t following;
    uint32_t instructions;
    uint32_t accesses; /* of global or shared memory */
} ptx_block;

/* The block that is running. */
extern struct ptx_running {
    const ptx_launch *launch;
    uint32_t threads;
    uint32_t column;
    uint32_t row;
    uint32_t columns;
    uint8_t flipped_bits;
} ptx;

/* End the launch. */
__attribute__((noreturn, format(printf, 2, 3))) void ptx_fault(const ptx_thread *thread,
                                                               const char *format, ...);

/* The bytes behind an access, which is number `site` of its basic block. */
typedef uint8_t *ptx_access(const ptx_thread *thread, uint64_t address, uint32_t bytes, bool stores,
                            uint32_t site);
ptx_access ptx_global, ptx_shared, ptx_local, ptx_param;

enum ptx_shuffle_mode { PTX_UP, PTX_DOWN, PTX_BFLY, PTX_IDX };

/* The other lane's offer, and in bit 32 whether that lane is in range. */
uint64_t ptx_shuffle(const ptx_thread *thread, enum ptx_shuffle_mode mode, uint32_t distance,
                     uint32_t limits, uint32_t members);

static inline uint64_t ptx_divisor(const ptx_thread *thread, uint64_t divisor)
{
    if (!divisor)
        ptx_fault(thread, "a division by zero");
    return divisor;
}

static inline uint64_t ptx_ones(uint32_t count)
{
    return count < 64 ? (1ULL << count) - 1 : ~0ULL;
}

/* Only the low 8 bits of a field's start and length count. */
static inline uint64_t ptx_field(uint64_t bits, uint8_t start, uint8_t length)
{
    return start < 64 ? bits >> start & ptx_ones(length) : 0;
}

static inline int64_t ptx_signed_field(int64_t bits, uint8_t start, uint8_t length)
{
    uint32_t spare = length < 64 ? 64 - length : 0;
    return length ? (int64_t)((uint64_t)(bits >> (start < 63 ? start : 63)) << spare) >> spare : 0;
}

static inline uint64_t ptx_insert(uint64_t field, uint64_t bits, uint8_t start, uint8_t length)
{
    return start < 64 ? (bits & ~(ptx_ones(length) << start)) | (field & ptx_ones(length)) << start
                      : bits;
}

/* Each nibble picks one of the 8 bytes, or with its high bit, that byte's sign. */
static inline uint32_t ptx_permute(uint32_t low, uint32_t high, uint32_t nibbles)
{
    uint32_t result = 0;
    for (uint32_t i = 0; i < 4; i++, nibbles >>= 4) {
        uint32_t byte = (uint8_t)(((uint64_t)high << 32 | low) >> 8 * (nibbles & 7));
        result |= (nibbles & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
    }
    return result;
}

static inline float ptx_f32(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t ptx_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double ptx_f64(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t ptx_f64_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}
