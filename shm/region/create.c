/* Creating a ring from its options, or joining the one that a rival has just created. */
#include "shm/region/create.h"

#include "lib/codec/codec.h"
#include "lib/error.h"
#include "lib/machine.h"
#include "shm/region/agreement.h"
#include "shm/region/birth.h"
#include "shm/region/handles.h"
#include "shm/region/idle.h"
#include "shm/region/lifetime.h"
#include "shm/region/names.h"
#include "shm/region/open.h"
#include "shm/region/sizing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#define RIVAL_PATIENCE (30 * SECOND)
#define CREATION_ATTEMPTS 3

int replay_ratio_check(double ratio, uint32_t mode, pxr_error *error)
{
    if (!(ratio >= 0 && ratio <= MAX_REPLAY_RATIO))
        return fail(error, -EINVAL, "replay_ratio=%g is out of range. Use a positive number.",
                    ratio);
    if (ratio > 0 && mode == PXR_QUEUE)
        return fail(error, -EINVAL,
                    "replay_ratio has no meaning in queue mode, which delivers each step once. "
                    "Drop one of the two.");
    return 0;
}

static int check_options(const pxr_ring_options *options, pxr_error *error)
{
    if (options->capacity > PXR_MAX_CAPACITY)
        return fail(error, -EINVAL, "capacity=%" PRIu64 " is past the limit of %llu. Lower it.",
                    options->capacity, PXR_MAX_CAPACITY);
    if (options->memory > PXR_MAX_MEMORY)
        return fail(error, -EINVAL, "memory=%s is past the limit of %s. Lower it.",
                    SIZE_TEXT(options->memory), SIZE_TEXT(PXR_MAX_MEMORY));
    if (options->mode > PXR_QUEUE)
        return fail(error, -EINVAL, "mode %u is unknown. Use replay or queue.", options->mode);
    if (options->level < CODEC_MIN_LEVEL || options->level > CODEC_MAX_LEVEL)
        return fail(error, -EINVAL, "level=%d is not one of zstd's. Use %d to %d.", options->level,
                    CODEC_MIN_LEVEL, CODEC_MAX_LEVEL);
    if (options->streams < 1 || options->streams > PXR_MAX_STREAMS)
        return fail(error, -EINVAL, "streams=%u is out of range. Use 1 to %d.", options->streams,
                    PXR_MAX_STREAMS);
    int status = replay_ratio_check(options->replay_ratio, options->mode, error);
    return !status && options->name ? name_check(options->name, error) : status;
}

/* Without memory=, the ring may grow to `room`. */
static int plan_within(region_config *config, const pxr_schema *schema,
                       const pxr_ring_options *options, uint64_t room, pxr_error *error)
{
    if (!options->capacity && !options->memory)
        return fail(error, -EINVAL,
                    "a ring needs a size. Give capacity= in steps, memory= such as '2GiB', or "
                    "both.");
    *config = (region_config){.format_version = FORMAT_VERSION,
                              .mode = options->mode,
                              .codec = options->codec,
                              .max_error = options->max_error,
                              .quality = options->quality,
                              .level = options->level,
                              .backing = options->path ? PXR_BACKING_FILE : PXR_BACKING_SHM,
                              .reserved_at_once = options->memory != 0,
                              .field_count = pxr_schema_count(schema),
                              .capacity = options->capacity,
                              .memory = options->memory,
                              .replay_ratio = options->replay_ratio};
    config->features = features_for(config, schema);
    config->schema_bytes = (uint32_t)schema_stored_bytes(config, schema);
    if (!options->memory) {
        /* With too little room even for one writer, committing it says what is short. */
        room = max_u64(room, sizing_memory_for(config, schema, 1));
        config->memory = min_u64(sizing_worst_case(config, schema, options->streams), room);
    }
    return sizing_plan(config, schema, options->streams, error);
}

int ring_plan(region_config *config, const pxr_schema *schema, const pxr_ring_options *options,
              pxr_error *error)
{
    uint64_t room = 0;
    int status = options->memory ? 0 : room_to_grow(options, &room, error);
    return status ? status : plan_within(config, schema, options, room, error);
}

static int create(const pxr_schema *schema, pxr_ring_options sized, uint64_t usual_memory,
                  pxr_ring **out, pxr_error *error)
{
    if (!sized.memory && !sized.capacity)
        sized.memory = usual_memory;
    const pxr_ring_options *options = &sized;
    region_config config;
    unborn_ring *unborn = NULL;
    pxr_ring *ring = NULL;
    pxr_reclaim();
    int status = ring_plan(&config, schema, options, error);
    if (!status)
        status = ring_prepare(&config, schema, options, &unborn, &ring, error);
    return status || !ring ? status : ring_hand_over(ring_announce(unborn, ring, error), ring, out);
}

static int join(const pxr_schema *schema, const pxr_ring_options *options, pxr_ring **out,
                pxr_error *error)
{
    pxr_ring *ring;
    int status = options->path ? ring_open_file(options->path, options->name, &ring, error)
                               : pxr_ring_open(options->name, &ring, error);
    if (status)
        return status;
    status = ring_check_agrees(ring, schema, options, error);
    if (!status && wants_kept(options))
        status = ring_keep(ring, error);
    return ring_hand_over(status, ring, out);
}

/*
 * Rivals take turns, or each would reserve the whole ring and all but one throw it away. It is only
 * a courtesy: the name decides who wins, so a stopped rival is waited for only so long.
 */
static int hold_creation_turn(void)
{
    int folder = file_open(SHM_FOLDER, O_RDONLY | O_DIRECTORY);
    for (int64_t deadline = clock_now() + RIVAL_PATIENCE;
         folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         clock_now() < deadline;)
        clock_sleep(2 * MILLISECOND);
    return folder;
}

static int create_or_join(const pxr_schema *schema, const pxr_ring_options *options,
                          uint64_t usual_memory, pxr_ring **ring, pxr_error *error)
{
    char file[PATH_MAX];
    pxr_reclaim();
    if (path_resolve(options->path, file))
        remove_if_abandoned(file);
    int status = join(schema, options, ring, error);
    if (status != -ENOENT)
        return status;
    int turn = hold_creation_turn();
    status = join(schema, options, ring, error);
    if (status == -ENOENT && options->path && options->name)
        entry_drop_idle_file(options->name);
    /* A rival that took no turn may win the name, and may be gone again before we join it. */
    for (int attempt = 0; status == -ENOENT && attempt < CREATION_ATTEMPTS; attempt++) {
        status = create(schema, *options, usual_memory, ring, error);
        if (status != -EEXIST || attempt == CREATION_ATTEMPTS - 1)
            break;
        status = join(schema, options, ring, error);
    }
    if (turn >= 0) {
        flock(turn, LOCK_UN);
        close(turn);
    }
    return status;
}

int ring_import_options(const pxr_schema *schema, const pxr_ring_options *given,
                        pxr_ring_options *options, pxr_error *error)
{
    int status = check_started(given, "pxr_ring_options", error);
    if (status)
        return status;
    *options = *given;
    status = check_options(options, error);
    return status ? status : codecs_check(schema, STORAGE_OF(options), error);
}

/* Not for a load, whose level stays as it was saved whatever the codec becomes. */
static int import_new_options(const pxr_schema *schema, const pxr_ring_options *given,
                              pxr_ring_options *options, pxr_error *error)
{
    int status = ring_import_options(schema, given, options, error);
    if (status || options->level == CODEC_DEFAULT_LEVEL ||
        codec_numbered(options->codec)->uses_zstd)
        return status;
    for (size_t i = 0; i < schema->fields.count; i++) {
        if (codec_numbered(field_codec(&schema->fields.items[i], options->codec))->uses_zstd)
            return 0;
    }
    return fail(error, -EINVAL,
                "level=%d is for zstd, which no field uses. Add codec=\"zstd\", or leave it out.",
                options->level);
}

int pxr_ring_check(const pxr_schema *schema, const pxr_ring_options *given, pxr_error *error)
{
    pxr_ring_options options;
    int status = import_new_options(schema, given, &options, error);
    return status ? status
                  : plan_within(&(region_config){0}, schema, &options, PXR_MAX_MEMORY, error);
}

int ring_obtain(const pxr_schema *schema, const pxr_ring_options *given, uint64_t usual_memory,
                pxr_ring **ring, pxr_error *error)
{
    pxr_ring_options options;
    int status = import_new_options(schema, given, &options, error);
    if (status)
        return status;
    return options.exist_ok && (options.name || options.path)
               ? create_or_join(schema, &options, usual_memory, ring, error)
               : create(schema, options, usual_memory, ring, error);
}

int pxr_ring_create(const pxr_schema *schema, const pxr_ring_options *options, pxr_ring **ring,
                    pxr_error *error)
{
    return ring_obtain(schema, options, 0, ring, error);
}
