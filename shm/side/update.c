/* Changing mutable fields, from any thread of any process. */
#include "lib/error.h"
#include "shm/region/locks.h"
#include "shm/region/mapping.h"
#include "shm/side/columns.h"

#define UPDATER_PATIENCE (10 * SECOND)

/* -EBUSY, with no message, if all are taken. The kernel frees those of the dead. */
static int try_updaters(pxr_ring *ring, uint32_t *updater, pxr_error *error)
{
    int status = -EBUSY;
    handles_lock();
    for (uint32_t each = 0; status == -EBUSY && each < UPDATERS; each++) {
        if (ring->updating >> each & 1)
            continue;
        if (handle_lock_byte(ring, LOCK_FIRST_UPDATER + each, F_WRLCK)) {
            ring->updating |= 1ULL << each;
            *updater = each;
            status = 0;
        } else if (errno != EAGAIN) {
            status = fail_errno(error, "cannot lock ring \"%s\"", ring->name);
        }
    }
    handles_unlock();
    return status;
}

static int become_updater(pxr_ring *ring, uint32_t *updater, pxr_error *error)
{
    for (int64_t deadline = clock_now() + UPDATER_PATIENCE; clock_now() < deadline;
         clock_sleep(MILLISECOND)) {
        int status = try_updaters(ring, updater, error);
        if (status != -EBUSY)
            return status;
    }
    return fail(error, -EBUSY, "%d threads are stuck updating ring \"%s\". Resume or end some.",
                UPDATERS, ring->name);
}

static void stop_updating(pxr_ring *ring, uint32_t updater)
{
    handles_lock();
    handle_lock_byte(ring, LOCK_FIRST_UPDATER + updater, F_UNLCK);
    ring->updating &= ~(1ULL << updater);
    handles_unlock();
}

static int check_mutable(const pxr_schema *schema, const void *const *values, pxr_error *error)
{
    if (!values)
        return fail(error, -EINVAL, "values is NULL. Give one pointer for each field.");
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field_spec *spec = &schema->fields.items[i].spec;
        if (values[i] && !spec->is_mutable)
            return fail(error, -EINVAL,
                        "field \"%s\" is not mutable. Leave it out, or make the ring with it so.",
                        spec->name);
    }
    return 0;
}

static bool find_held(pxr_ring *ring, window now, int64_t index, cursor *at)
{
    *at = (cursor){.header.ticket = (uint64_t)index};
    return index >= (int64_t)now.low &&
           (ring->config.mode == PXR_REPLAY || cursor_find(ring, (uint64_t)index, at));
}

int pxr_ring_update(pxr_ring *ring, const int64_t *index, const void *const *values, size_t count,
                    pxr_error *error)
{
    const pxr_schema *schema = ring->schema;
    window now = ring_window(ring);
    uint32_t updater = 0;
    int status = check_mutable(schema, values, error);
    for (size_t i = 0; !status && i < count; i++)
        status = check_written(now, index[i], i, error);
    if (!status)
        status = become_updater(ring, &updater, error);
    if (status)
        return status;
    for (size_t i = 0; i < count; i++) {
        cursor at;
        if (!find_held(ring, now, index[i], &at))
            continue;
        for (uint32_t number = 0; number < schema->fields.count; number++) {
            const uint8_t *given = values[number];
            if (given)
                step_set_value(ring, updater, number, &at,
                               given + i * schema->fields.items[number].bytes);
        }
    }
    stop_updating(ring, updater);
    return 0;
}
