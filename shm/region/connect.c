/* Joining the ring of the launcher that started this process, or making one without it. */
#include "lib/codec/codec.h"
#include "lib/codec/loss.h"
#include "lib/error.h"
#include "shm/region/create.h"
#include "shm/region/locks.h"
#include "shm/region/mapping.h"
#include "shm/region/names.h"

#include <strings.h>

#define LAUNCHED_RING_MEMORY (512 * MIB)
#define SUPERVISOR_PATIENCE (2 * SECOND)

static uint64_t count_in(const char *variable)
{
    const char *text = getenv(variable);
    uint64_t count = 1;
    return text && pxr_parse_count(text, &count, NULL) ? 1 : min_u64(count, PXR_MAX_STREAMS);
}

/* Where a program has chosen which images may change, the others, such as masks, stay exact. */
static int replace_loss(pxr_schema *schema, pxr_ring_options *options, loss kind,
                        const char *variable, pxr_error *error)
{
    const char *text = getenv(variable);
    uint64_t count;
    if (!text || pxr_parse_count(text, &count, error))
        return text ? -EINVAL : 0;
    uint32_t setting = (uint32_t)min_u64(count, UINT32_MAX);
    bool by_field = false;
    for (size_t i = 0; i < schema->fields.count; i++) {
        uint32_t *own = &LOSS_IN(&schema->fields.items[i].spec, kind);
        by_field |= *own != 0;
        *own = *own ? setting : 0;
    }
    if (LOSS_IN(options, kind) || !by_field)
        LOSS_IN(options, kind) = setting;
    return 0;
}

static int apply_launcher_flags(pxr_schema *schema, pxr_ring_options *options, pxr_error *error)
{
    const char *memory = getenv("PIXRING_MEMORY");
    const char *capacity = getenv("PIXRING_CAPACITY");
    const char *codec = getenv("PIXRING_CODEC");
    if (replace_loss(schema, options, LOSS_MAX_ERROR, "PIXRING_MAX_ERROR", error) ||
        replace_loss(schema, options, LOSS_QUALITY, "PIXRING_QUALITY", error) ||
        (memory && pxr_parse_size(memory, &options->memory, error)) ||
        (capacity && pxr_parse_count(capacity, &options->capacity, error)))
        return -EINVAL;
    uint64_t streams = count_in("PIXRING_WORKERS") * count_in("PIXRING_ENVS");
    options->streams = (uint32_t)max_u64(options->streams, min_u64(streams, PXR_MAX_STREAMS));
    if (!codec)
        return 0;
    pxr_storage storage = PXR_STORAGE_INIT;
    for (storage.codec = 0; pxr_codec_name(storage.codec); storage.codec++) {
        if (strcasecmp(codec, pxr_codec_name(storage.codec)) != 0)
            continue;
        if (!codec_numbered(storage.codec)->uses_zstd)
            options->level = CODEC_DEFAULT_LEVEL;
        return pxr_set_storage(schema, options, -1, &storage, error);
    }
    return fail(error, -EINVAL, "PIXRING_CODEC is \"%.64s\". Use " CODEC_CHOICES ".", codec);
}

static int connect_with(pxr_schema *schema, const pxr_ring_options *given, pxr_ring **ring,
                        pxr_error *error)
{
    int status = given ? check_started(given, "pxr_ring_options", error) : 0;
    if (status)
        return status;
    pxr_ring_options options = given ? *given : (pxr_ring_options)PXR_RING_OPTIONS_INIT;
    const char *launched = getenv("PIXRING_NAME");
    options.name = launched ? launched : options.name;
    options.exist_ok = 1;
    options.memfd_ok = 1;
    status = apply_launcher_flags(schema, &options, error);
    if (!status)
        status = ring_obtain(schema, &options, LAUNCHED_RING_MEMORY, ring, error);
    if (!launched)
        return status;
    /* The run has one ring, and a checkpoint or a process with no path may have made it first. */
    if (status == -EEXIST && options.path && entry_exists(launched) && !entry_is_file(launched))
        return fail(error, -EINVAL,
                    "this run's ring is in memory already, so it cannot be at path=. Give the path "
                    "to every process, and leave out --checkpoint and --env.");
    if (status || !getenv("PIXRING_SUPERVISED"))
        return status;
    const region_state *state = (*ring)->state;
    /* The launcher has the ring once it supervises; a writer of this job shows that it had. */
    for (int64_t deadline = clock_now() + SUPERVISOR_PATIENCE;
         !byte_is_locked((*ring)->fd, LOCK_SUPERVISOR) &&
         peek(&state->streams_opened) == peek(&state->streams_before_job) &&
         clock_now() < deadline;)
        clock_sleep(2 * MILLISECOND);
    return 0;
}

int pxr_ring_connect(const pxr_schema *schema, const pxr_ring_options *given, pxr_ring **ring,
                     pxr_error *error)
{
    pxr_schema *overridden;
    int status = schema_copy(schema, &overridden, error);
    if (!status)
        status = connect_with(overridden, given, ring, error);
    pxr_schema_free(overridden);
    return status;
}
