#include "shm/region/mapping.h"

#include "lib/error.h"

const char *pxr_ring_name(const pxr_ring *ring)
{
    return ring->name;
}

const char *pxr_ring_path(const pxr_ring *ring)
{
    return ring->path;
}

const pxr_schema *pxr_ring_schema(const pxr_ring *ring)
{
    return ring->schema;
}

uint64_t pxr_ring_version(const pxr_ring *ring)
{
    return peek(&ring->version);
}

void pxr_ring_set_version(pxr_ring *ring, uint64_t version)
{
    poke(&ring->version, version);
}

void ring_post_notice(pxr_ring *ring, enum notice kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    message_format(ring->notice_text[kind], NOTICE_BYTES, format, arguments);
    va_end(arguments);
    /* Each kind is posted once. Pairs with the exchange in pxr_ring_take_notice(). */
    atomic_fetch_or(&ring->notices, 1U << kind);
}

const char *pxr_ring_take_notice(pxr_ring *ring)
{
    uint32_t pending = peek(&ring->notices);
    while (pending &&
           !atomic_compare_exchange_weak(&ring->notices, &pending, pending & (pending - 1))) {
    }
    return pending ? ring->notice_text[__builtin_ctz(pending)] : NULL;
}
