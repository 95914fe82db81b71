/*
 * pixring: reinforcement-learning experience, from collector processes to a learner's GPU,
 * inside a fixed amount of memory.
 *
 * Read these first:
 *
 * - Errors. A function that can fail returns 0 or a negative errno, and fills `error` (which
 *   may be NULL) with the cause and the remedy. The library never prints and never exits.
 * - Waits take a timeout in seconds: 0 polls and PXR_FOREVER waits without end. After
 *   -ETIMEDOUT the message says what was awaited, and the same call can be repeated.
 * - Crashes. Any process may be killed or stopped at any instruction. Readers get each step
 *   whole or not at all, and nobody waits for the victim unless back-pressure was asked for.
 * - Fork. A ring handle works in the child. Writers, loaders and transfers do not: they fail
 *   with -EINVAL there, and may only be closed.
 * - Threads. A ring handle may be shared. Every other handle belongs to one thread at a time.
 * - Structs start with their size. Start options from their _INIT macro, or else set `size`.
 *   A release that changes a struct has a new soname, so compile your program again for it.
 * - Trust. Everyone who can open a ring can change its data. Rings are mode 0600.
 */
#ifndef PIXRING_H
#define PIXRING_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef PXR_API
#define PXR_API __attribute__((visibility("default")))
#endif

#define PXR_VERSION "0.3.0"
#define PXR_FOREVER (-1.0)
#define PXR_UNSET UINT32_MAX /* for the options that name it: the caller has not chosen */

/* Limits. Input past one of them is refused with -EINVAL. */
#define PXR_MAX_FIELDS 256
#define PXR_MAX_RANK 8
#define PXR_MAX_QUALITY 100
#define PXR_UNBOUNDED 65535 /* as a field's `rounded`: its older steps had a quality */
#define PXR_MAX_STACK 128
#define PXR_MAX_STREAMS 65536
#define PXR_MAX_THREADS 64
#define PXR_MAX_PREFETCH 64
#define PXR_MAX_WEIGHTS_VERSION UINT32_MAX
#define PXR_MAX_NAME 200              /* bytes in a ring's name */
#define PXR_MAX_FIELD_NAME 255        /* bytes in a field's name */
#define PXR_MAX_METADATA (1U << 20)   /* bytes of schema metadata */
#define PXR_MAX_FRAME (64U << 20)     /* bytes in one frame */
#define PXR_MAX_STEP (256U << 20)     /* bytes in all fields of one step */
#define PXR_MAX_BATCH (1U << 24)      /* steps in one batch */
#define PXR_MAX_OFFSET (1 << 24)      /* steps from a sample, each way */
#define PXR_MAX_CAPACITY (1ULL << 36) /* steps in a ring */
#define PXR_MAX_MEMORY (1ULL << 45)   /* bytes in a ring */

/*
 * Codes with a meaning of their own. Any other is the operating system's.
 *
 *   -EINVAL      bad input; nothing was changed
 *   -ERANGE      a step that the ring does not hold
 *   -ETIMEDOUT   the wait ran out
 *   -ENODATA     a loader has no more batches: the ring was shut down, or its passes are done
 *   -ESHUTDOWN   the ring was shut down, or the server or learner being waited for died
 *   -ENOBUFS     the ring is too small for what is asked of it
 *   -EBADMSG     a cut, damaged, foreign or newer ring, snapshot or packet
 *   -EOWNERDEAD  a read must wait, and the last writer died
 *   -EDEADLK     only the calling thread could end this wait
 *   -ENODEV      no usable GPU
 */
typedef struct pxr_error {
    int32_t code;
    char message[1020];
} pxr_error;

/** The version of the library that is loaded. */
PXR_API const char *pxr_version(void);

/**
 * Read a size as people type it: "2GiB", "2 g", "500 MB", "1.5g", "1e9", "1_000_000".
 * KB, MB, GB and TB are powers of 1000; KiB and a bare K, M, G or T are powers of 1024.
 */
PXR_API int pxr_parse_size(const char *text, uint64_t *bytes, pxr_error *error);

/** Read a whole number as people type it: "1e6", "1_000_000", "1,000,000", "100k", "1M". */
PXR_API int pxr_parse_count(const char *text, uint64_t *count, pxr_error *error);

/** Write a size for people, such as "1.5 GiB", into `text`, and return `text`. */
PXR_API const char *pxr_format_size(uint64_t bytes, char text[16]);

/* The names of these enums' values, as people type them. Counting from 0, NULL ends each. */
PXR_API const char *pxr_role_name(uint32_t role);
PXR_API const char *pxr_mode_name(uint32_t mode);
PXR_API const char *pxr_codec_name(uint32_t codec);
PXR_API const char *pxr_backing_name(uint32_t backing);
PXR_API const char *pxr_autoreset_name(uint32_t autoreset);
PXR_API const char *pxr_read_name(uint32_t read);
PXR_API const char *pxr_feed_name(uint32_t feed);
PXR_API const char *pxr_edge_name(uint32_t edge);
PXR_API const char *pxr_layout_name(uint32_t layout);
PXR_API const char *pxr_file_kind_name(uint32_t kind);

/* ---- Schema ------------------------------------------------------------------------------ */

enum pxr_dtype {
    PXR_BOOL = 1,
    PXR_UINT8,
    PXR_INT8,
    PXR_UINT16,
    PXR_INT16,
    PXR_UINT32,
    PXR_INT32,
    PXR_UINT64,
    PXR_INT64,
    PXR_FLOAT16,
    PXR_FLOAT32,
    PXR_FLOAT64,
    PXR_BFLOAT16, /* only for an extra, or as an image_dtype */
    PXR_TEXT,     /* UTF-8, padded with zeros. The field's one axis is its most bytes */
};

/**
 * Every step has a reward. To make it mutable, add a mutable float32 field with no axes and the
 * role PXR_REWARD. Only pxr_ring_update() takes values for that field.
 */
enum pxr_role { PXR_OBSERVATION = 0, PXR_ACTION, PXR_EXTRA, PXR_REWARD };
enum pxr_image { PXR_IMAGE_AUTO = 0, PXR_IMAGE_YES, PXR_IMAGE_NO };

/** Bytes in one element, or 0 for an unknown dtype. */
PXR_API size_t pxr_dtype_size(uint32_t dtype);

/** NumPy's name for a dtype, or NULL for an unknown one. */
PXR_API const char *pxr_dtype_name(uint32_t dtype);

/** One array in a step. Values are passed C-contiguous, in the machine's byte order. */
typedef struct pxr_field {
    uint32_t size;
    uint32_t role;
    const char *name; /* unique in the schema */
    uint32_t dtype;
    uint32_t rank;
    uint64_t shape[PXR_MAX_RANK];
    uint32_t image;       /* AUTO: an observation of rank 2 to 4 with adjacent axes of 16 or more */
    uint32_t frame_stack; /* frames in each observation, oldest first; 0 means 1 */
    int32_t stack_axis;   /* 0, or -1 for the last */
    /* Filled by pxr_schema_field(), which also settles `image`; ignored on input. */
    uint32_t height_axis; /* of an image of rank 2 or more; its width is the next axis */
    uint64_t bytes;
    /* Of an image or a stack. pxr_schema_field() gives it for every such field of a ring. */
    uint32_t has_codec; /* otherwise the field gets the ring's */
    uint32_t codec;
    uint32_t is_mutable; /* an extra or the reward, which pxr_ring_update() can change */
    uint32_t max_error;  /* of an image; with 0 it gets the ring's */
    uint32_t rounded; /* filled too: the max_error of older steps, after a load that dropped it */
    uint32_t quality; /* of a uint8 image of one or three channels; with 0 it gets the ring's */
} pxr_field;
#define PXR_FIELD_INIT                                                                             \
    {                                                                                              \
        .size = sizeof(pxr_field)                                                                  \
    }

typedef struct pxr_schema pxr_schema;

PXR_API int pxr_schema_create(pxr_schema **schema, pxr_error *error);
PXR_API void pxr_schema_free(pxr_schema *schema);

/** Append a copy of `field`. Fields are numbered from 0 in the order they are added. */
PXR_API int pxr_schema_add(pxr_schema *schema, const pxr_field *field, pxr_error *error);

/** Attach text that is stored with the ring and never interpreted. Python keeps nesting here. */
PXR_API int pxr_schema_set_metadata(pxr_schema *schema, const char *text, pxr_error *error);

PXR_API const char *pxr_schema_metadata(const pxr_schema *schema);
PXR_API uint32_t pxr_schema_count(const pxr_schema *schema);

/** Describe field `index`. `field->name` lives as long as the schema. */
PXR_API int pxr_schema_field(const pxr_schema *schema, uint32_t index, pxr_field *field,
                             pxr_error *error);

/* ---- Rings ------------------------------------------------------------------------------- */

enum pxr_mode { PXR_REPLAY = 0, PXR_QUEUE };
enum pxr_codec {
    PXR_CODEC_DELTA = 0,
    PXR_CODEC_RAW,
    PXR_CODEC_ZSTD,
    PXR_CODEC_PACKED, /* for uint8 and uint16 images. As a ring's, it leaves the rest to delta */
    PXR_CODEC_AUTO,   /* delta for each stream that it halves, and otherwise packed */
};
enum pxr_backing { PXR_BACKING_SHM = 0, PXR_BACKING_MEMFD, PXR_BACKING_FILE };

typedef struct pxr_ring_options {
    uint32_t size;
    uint32_t mode;
    uint64_t capacity; /* hold the newest this many steps; 0 for as many as fit in `memory` */
    uint64_t memory;   /* bytes, reserved at once; 0 to commit what `capacity` turns out to need */
    uint32_t codec;
    int32_t level;       /* zstd's */
    double replay_ratio; /* steps delivered per step written; 0 for no limit */
    uint32_t streams;    /* writers to size the blocks for; see writers_max in the stats */
    uint32_t keep;       /* outlive the last user. With PXR_UNSET a file does, but not its name */
    const char *name;    /* NULL for a generated one */
    const char *path;    /* a file to back the ring, or NULL */
    uint32_t exist_ok;   /* open the ring with this name or path, if it is as asked for */
    uint32_t memfd_ok;   /* let a named ring leave a full /dev/shm, as unnamed ones do */
    uint32_t max_error;  /* the most that a stored value of an image may differ from the written */
    uint32_t quality;    /* 1 to 100 stores such images with loss, as JPEG does; 0 is exact */
} pxr_ring_options;
#define PXR_RING_OPTIONS_INIT                                                                      \
    {                                                                                              \
        .size = sizeof(pxr_ring_options), .codec = PXR_CODEC_AUTO, .level = 1, .streams = 16,      \
        .keep = PXR_UNSET                                                                          \
    }

/** How images are stored. A member that is PXR_UNSET stays as it is. */
typedef struct pxr_storage {
    uint32_t size;
    uint32_t codec;
    uint32_t max_error;
    uint32_t quality;
} pxr_storage;
#define PXR_STORAGE_INIT                                                                           \
    {                                                                                              \
        .size = sizeof(pxr_storage), .codec = PXR_UNSET, .max_error = PXR_UNSET,                   \
        .quality = PXR_UNSET                                                                       \
    }

/**
 * Change how one field would be stored in a ring of this schema and these options, and leave the
 * others as they are. With the index -1, change the ring's, and drop what fields had of their own.
 */
PXR_API int pxr_set_storage(pxr_schema *schema, pxr_ring_options *options, int32_t index,
                            const pxr_storage *storage, pxr_error *error);

/** Refuse what pxr_ring_create() would refuse on any machine. It creates and reserves nothing. */
PXR_API int pxr_ring_check(const pxr_schema *schema, const pxr_ring_options *options,
                           pxr_error *error);

typedef struct pxr_ring pxr_ring;

/**
 * Create a ring, after reclaiming any of this user's rings whose users are all gone.
 * Fails with -EEXIST if the name or path is taken, and -ENOSPC or -ENOMEM if it does not fit.
 *
 * With `exist_ok`, a ring that is there must have the schema, mode, max_error and quality, and any
 * size, codec, level or ratio that is not the default: -EINVAL names what differs. It is kept from
 * then on if `keep` is set.
 */
PXR_API int pxr_ring_create(const pxr_schema *schema, const pxr_ring_options *options,
                            pxr_ring **ring, pxr_error *error);

/** Open a ring by name. Fails with -ENOENT or -EBADMSG. Close each open once. */
PXR_API int pxr_ring_open(const char *name, pxr_ring **ring, pxr_error *error);

/** Open a ring's file, and register its name if that is free. If nobody used it, the file stays. */
PXR_API int pxr_ring_open_path(const char *path, pxr_ring **ring, pxr_error *error);

/**
 * Open the ring of the `pixring run` that started this process, PIXRING_NAME, creating it if this
 * process is first, and check its schema. With no launcher, make a private ring, or open the one
 * that `name` or `path` gives. PIXRING_MEMORY, PIXRING_CAPACITY, PIXRING_CODEC, PIXRING_QUALITY and
 * PIXRING_MAX_ERROR, where set, take the place of those options, and of the fields' own; if only
 * some images had such a loss, the others stay exact. With no size from either, the ring gets
 * 512 MiB. `streams` is raised to fit the run's environments. If its ring is in memory already,
 * `path` is refused. If PIXRING_SUPERVISED is set, the creator waits up to 2 s for
 * pxr_ring_supervise(), so that a short-lived collector does not take the ring with it. `options`
 * may be NULL, and a ring that exists is compared with it as under `exist_ok`.
 */
PXR_API int pxr_ring_connect(const pxr_schema *schema, const pxr_ring_options *options,
                             pxr_ring **ring, pxr_error *error);

/**
 * Give up this handle. Writers and loaders made from it keep the ring open until they are closed.
 * The last user, by closing or by exiting, removes a ring that is not kept. A file is removed only
 * if its creator set `keep` to 0.
 */
PXR_API void pxr_ring_close(pxr_ring *ring);

/** Remove a ring, kept or damaged ones too. Fails with -EBUSY if it is in use, unless `force`. */
PXR_API int pxr_ring_remove(const char *name, int force, pxr_error *error);

/** Remove this user's rings that are not kept and have no user left. Returns how many. */
PXR_API int pxr_reclaim(void);

typedef struct pxr_ring_entry {
    uint32_t size;
    uint32_t backing;
    uint32_t in_use;
    uint32_t keep;
    int32_t status; /* 0, or the negative errno that opening it would give */
    uint32_t mode;
    uint64_t bytes_reserved;
    uint64_t steps;
    char name[256];
    uint32_t is_newer; /* it cannot be opened because a later pixring made it */
} pxr_ring_entry;

/**
 * Describe the ring whose name sorts next after `after` (NULL for the first), without becoming
 * its user. Returns -ENOENT after the last. `after` may point into `entry`.
 */
PXR_API int pxr_ring_list(const char *after, pxr_ring_entry *entry, pxr_error *error);

/* These live as long as the handle. The path is NULL unless a file backs the ring. */
PXR_API const char *pxr_ring_name(const pxr_ring *ring);
PXR_API const char *pxr_ring_path(const pxr_ring *ring);
PXR_API const pxr_schema *pxr_ring_schema(const pxr_ring *ring);

/** Steps held. Cheap: it makes no system call. */
PXR_API uint64_t pxr_ring_length(const pxr_ring *ring);

/**
 * The indices of the steps held, oldest first: in a queue, those not yet released. `count` gets how
 * many there are, and `index` the first `capacity` of them. Fails only with -ENOMEM.
 */
PXR_API int pxr_ring_indices(pxr_ring *ring, int64_t *index, size_t capacity, size_t *count,
                             pxr_error *error);

/** An episode whose first step is held, and which has ended. */
typedef struct pxr_episode {
    int64_t index; /* of its first step */
    int64_t length;
    double reward_sum; /* of the rewards as last updated */
    int64_t stream;
    uint8_t terminated;
} pxr_episode;

/** Every such episode, oldest first, counted and filled in as by pxr_ring_indices(). */
PXR_API int pxr_ring_episodes(pxr_ring *ring, pxr_episode *episodes, size_t capacity, size_t *count,
                              pxr_error *error);

/**
 * The same for the steps of the episodes that begin at `starts`, one episode after another. Fails
 * with -ERANGE for a start that is not held, and -EINVAL for one that begins no episode.
 */
PXR_API int pxr_ring_episode_indices(pxr_ring *ring, const int64_t *starts, size_t start_count,
                                     int64_t *index, size_t capacity, size_t *count,
                                     pxr_error *error);

typedef struct pxr_ring_stats {
    uint32_t size;
    uint32_t format_version;
    uint32_t mode;
    uint32_t codec;
    int32_t level;
    uint32_t backing;
    uint32_t keep; /* it outlives its users, or its file does */
    uint32_t shut_down;
    uint32_t memory_limited; /* memory ran out before `capacity` */
    uint32_t writers;        /* open now */
    uint32_t writers_waiting;
    uint32_t writers_max;
    double replay_ratio;
    uint64_t capacity; /* as asked for, or the most that the index can hold */
    uint64_t steps;    /* held now */
    uint64_t written;  /* tickets taken; in replay mode the last `steps` of them are held */
    uint64_t episodes; /* ended by a flag or a reset */
    uint64_t delivered;
    uint64_t bytes_used;     /* by the steps held, with their rows, index entries and slack */
    uint64_t bytes_reserved; /* taken from the machine so far */
    uint64_t bytes_limit;
    uint64_t block_bytes;
    uint64_t blocks;
    uint64_t blocks_open; /* owned by a writer */
    uint64_t writers_died;
    uint64_t stale_updates; /* priority updates ignored because the step was gone */
    uint64_t weights_version;
    uint64_t reader_wait_ns; /* total time that loaders have waited for steps */
    /* Means over the last 100 or fewer episodes that were terminated or truncated. */
    uint64_t recent_episodes; /* how many; with 0 the means are 0 too */
    double episode_return;
    double episode_length;
    uint32_t max_error; /* of the images that have none of their own */
    uint32_t quality;   /* likewise */
} pxr_ring_stats;

/** Fill `stats`, after reaping any writers that died. */
PXR_API void pxr_ring_get_stats(pxr_ring *ring, pxr_ring_stats *stats);

/**
 * Fail with -ENOBUFS unless one writer could add `steps` to a replay ring and evict none, if nobody
 * else writes meanwhile. With NULL for `trial`, they may be any steps. Otherwise each costs
 * what the trial's did: see pxr_writer_start_afresh().
 */
PXR_API int pxr_ring_check_room(pxr_ring *ring, uint64_t steps, const pxr_ring *trial,
                                pxr_error *error);

/** Create an empty, unnamed ring for that many steps, in which they cost what they do in `like`. */
PXR_API int pxr_ring_create_trial(const pxr_ring *like, uint64_t steps, pxr_ring **trial,
                                  pxr_error *error);

typedef struct pxr_field_stats {
    uint32_t size;
    const char *encoding;  /* of its newest frames: "raw", "delta", "packed", "zstd" or NULL */
    double bytes_per_step; /* of its frames, from a sample of the blocks */
} pxr_field_stats;

/** Fill `stats` for field `index`. Fails with -EINVAL unless that is an image or a stack. */
PXR_API int pxr_ring_get_field_stats(pxr_ring *ring, uint32_t index, pxr_field_stats *stats,
                                     pxr_error *error);

typedef struct pxr_stream_stats {
    uint32_t size;
    uint32_t waiting; /* for room, for the rate limit or for a reply */
    int64_t stream;
    int64_t pid;        /* in the writer's own namespace */
    int64_t last_index; /* -1 before its first step */
    uint64_t steps;
    uint64_t version; /* of the weights stamped on its last step */
    uint64_t wait_ns; /* total time spent waiting */
} pxr_stream_stats;

/** Describe the open stream with the smallest id above `after` (-1 for the first), or -ENOENT. */
PXR_API int pxr_ring_next_stream(pxr_ring *ring, int64_t after, pxr_stream_stats *stats);

/**
 * Something the user should be told once, such as a fallback or memory running out before
 * `capacity`, or NULL. Cheap enough to call at every step. The text lives as long as the handle.
 */
PXR_API const char *pxr_ring_take_notice(pxr_ring *ring);

/** Drop all steps. Tickets go on counting. */
PXR_API void pxr_ring_clear(pxr_ring *ring);

/** End the run: writers get -ESHUTDOWN, replay loaders stop, and queue loaders drain first. */
PXR_API void pxr_ring_shutdown(pxr_ring *ring);

/** Undo a shutdown, to start another run on a kept ring. */
PXR_API void pxr_ring_resume(pxr_ring *ring);

/** Change the replay ratio for every process; 0 for no limit. It counts from this moment. */
PXR_API int pxr_ring_set_replay_ratio(pxr_ring *ring, double ratio, pxr_error *error);

/** Say whether this process restarts dead writers. While one does, reads wait for them. */
PXR_API int pxr_ring_supervise(pxr_ring *ring, int restarting, pxr_error *error);

/**
 * Set priorities, from any process. Evicted steps and -1 are ignored, and the last duplicate wins.
 * A negative or non-finite priority, or an index never written, changes nothing.
 */
PXR_API int pxr_ring_update_priorities(pxr_ring *ring, const int64_t *index,
                                       const float *priorities, size_t count, pxr_error *error);

/** Read priorities. Fails with -ERANGE for a step that is not held. */
PXR_API int pxr_ring_get_priorities(pxr_ring *ring, const int64_t *index, float *priorities,
                                    size_t count, pxr_error *error);

/**
 * Change mutable fields, from any process. `values` has one pointer per schema field: NULL, or
 * `count` values. Evicted or released steps and -1 are ignored, and the last duplicate wins. No
 * value is ever torn, and a caller that is killed or stopped holds up nobody. Bad input changes
 * nothing.
 */
PXR_API int pxr_ring_update(pxr_ring *ring, const int64_t *index, const void *const *values,
                            size_t count, pxr_error *error);

/* ---- Weights ----------------------------------------------------------------------------- */

/**
 * Publish the concatenation of `count` parts as the next version, counted from 1. The first call
 * reserves room for three copies, outside `memory`; later ones may be up to 4 KiB larger.
 */
PXR_API int pxr_ring_publish(pxr_ring *ring, const void *const *parts, const size_t *part_bytes,
                             size_t count, uint64_t *version, pxr_error *error);

/** The newest version, or 0. It costs one load, so it can be asked at every step. */
PXR_API uint64_t pxr_ring_published(const pxr_ring *ring);

/**
 * Wait for a version above `after`, and give a buffer size that fits every version. Fails with
 * -ESHUTDOWN if the publisher ends without closing the ring.
 */
PXR_API int pxr_ring_await_weights(pxr_ring *ring, uint64_t after, double timeout, size_t *capacity,
                                   pxr_error *error);

/** Copy the newest weights, never torn. Call pxr_ring_set_version() once they are loaded. */
PXR_API int pxr_ring_pull(pxr_ring *ring, void *buffer, size_t capacity, size_t *bytes,
                          uint64_t *version, pxr_error *error);

/**
 * The version of the weights that this process acts with, which its steps are stamped with. A step
 * has room for versions up to PXR_MAX_WEIGHTS_VERSION.
 */
PXR_API uint64_t pxr_ring_version(const pxr_ring *ring);
PXR_API void pxr_ring_set_version(pxr_ring *ring, uint64_t version);

/* ---- Files ------------------------------------------------------------------------------- */

/** What an output is. No file counts as one of the kind OTHER, and no folder as a FOLDER. */
enum pxr_file_kind {
    PXR_FILE_SNAPSHOT = 0,
    PXR_FILE_PICTURE, /* PNG, JPEG or BMP */
    PXR_FILE_PLOT,    /* SVG */
    PXR_FILE_OTHER,
    PXR_FILE_FOLDER,
};

/**
 * Whether an output may be put at `path`: nothing is there, or it is empty, or its first bytes show
 * it to be of that kind. Anything else fails with -EEXIST, unless `force`. A file never replaces a
 * folder, nor a folder a file. Only pictures and plots may go to a pipe or a device.
 */
PXR_API int pxr_check_replace(const char *path, uint32_t kind, int force, pxr_error *error);

/* ---- Snapshots --------------------------------------------------------------------------- */

/** A save or load in progress. It advances in short pieces, so the caller can show progress. */
typedef struct pxr_transfer pxr_transfer;

/**
 * Start saving the steps held now, while writers run. `path` is replaced only at the end, and only
 * if pxr_check_replace() allows it. The second of these replaces any file.
 */
PXR_API int pxr_save_begin(pxr_ring *ring, const char *path, pxr_transfer **transfer,
                           pxr_error *error);
PXR_API int pxr_save_forced_begin(pxr_ring *ring, const char *path, pxr_transfer **transfer,
                                  pxr_error *error);

/** Start loading with the saved settings. `options` may give name, path, keep and memfd_ok. */
PXR_API int pxr_load_begin(const char *path, const pxr_ring_options *options,
                           pxr_transfer **transfer, pxr_error *error);

/** The schema and options of the ring that a snapshot was saved from. Free the schema. */
PXR_API int pxr_snapshot_settings(const char *path, pxr_schema **schema, pxr_ring_options *options,
                                  pxr_error *error);

/** Fails with -EINVAL unless the ring was loaded from this snapshot, or saved it. */
PXR_API int pxr_ring_check_origin(pxr_ring *ring, const char *path, pxr_error *error);

/**
 * Start loading into a ring made as pxr_ring_create() would make it, from the snapshot's settings
 * with any change of size, codec, max_error, quality or ratio. The newest steps that fit are stored
 * again, and keep their indices. A queue that does not fit fails with -ENOBUFS.
 */
PXR_API int pxr_load_as_begin(const char *path, const pxr_schema *schema,
                              const pxr_ring_options *options, pxr_transfer **transfer,
                              pxr_error *error);

/** Start checking and measuring a snapshot, a block at a time and without making a ring. */
PXR_API int pxr_inspect_begin(const char *path, pxr_transfer **transfer, pxr_error *error);

/**
 * Once that is complete, its schema, which lives as long as the transfer; otherwise NULL. `fields`
 * gets an entry for each field, with a `size` of 0 for one that is neither an image nor a stack.
 * In `stats`, `bytes_reserved` is the size of the file.
 */
PXR_API const pxr_schema *pxr_inspect_result(const pxr_transfer *transfer, pxr_ring_stats *stats,
                                             pxr_field_stats *fields);

/** Move a few MiB. Returns 1 while there is more to do, and 0 once it is complete and durable. */
PXR_API int pxr_transfer_advance(pxr_transfer *transfer, uint64_t *bytes_done,
                                 uint64_t *bytes_total, pxr_error *error);

/**
 * After a complete save: how many steps writers overwrote before they could be saved, in words, or
 * NULL if the snapshot has nine tenths of them or more. The text lives as long as the transfer.
 */
PXR_API const char *pxr_transfer_notice(const pxr_transfer *transfer);

/** Free a transfer; an incomplete one leaves nothing behind. A complete load returns its ring. */
PXR_API pxr_ring *pxr_transfer_end(pxr_transfer *transfer);

/* The steps above in one call. The first such notice goes to pxr_ring_take_notice(). */
PXR_API int pxr_ring_save(pxr_ring *ring, const char *path, pxr_error *error);
PXR_API int pxr_ring_load(const char *path, const pxr_ring_options *options, pxr_ring **ring,
                          pxr_error *error);

/* ---- Writing ----------------------------------------------------------------------------- */

/*
 * `values` below is an array with one pointer per schema field, in schema order. Each call reads
 * only the roles that it needs and has copied them when it returns.
 */

typedef struct pxr_writer pxr_writer;

typedef struct pxr_step {
    uint32_t size;
    float reward;
    const void *const *values; /* the action, its extras, and the observation it led to */
    uint8_t terminated;
    uint8_t truncated;
    uint8_t has_priority; /* otherwise about the largest given to a step that is still held */
    float priority;
} pxr_step;
#define PXR_STEP_INIT                                                                              \
    {                                                                                              \
        .size = sizeof(pxr_step)                                                                   \
    }

/** Open a new stream. Fails with -ENOBUFS, naming the memory needed, if the ring is too small. */
PXR_API int pxr_writer_open(pxr_ring *ring, pxr_writer **writer, pxr_error *error);

/** End the stream, and with it any open episode. */
PXR_API void pxr_writer_close(pxr_writer *writer);

/** The stream's id, which is never reused. */
PXR_API int64_t pxr_writer_stream(const pxr_writer *writer);

/** Start an episode at this observation. An open episode ends as it stands. */
PXR_API int pxr_writer_reset(pxr_writer *writer, const void *const *values, double timeout,
                             pxr_error *error);

/**
 * Append one step and publish it. `index`, unless NULL, gets its ticket.
 *
 * Never allocates. Waits only in queue mode or under a replay ratio. An extra may be NULL if the
 * last pxr_writer_act() supplied it, and a mutable one is otherwise zero.
 * On failure nothing is written:
 *   -EINVAL     no episode is open, or a value is missing
 *   -ETIMEDOUT  the learner did not make room in time
 *   -ESHUTDOWN  the ring was shut down, or the learner died while this writer waited
 */
PXR_API int pxr_writer_step(pxr_writer *writer, const pxr_step *step, double timeout,
                            int64_t *index, pxr_error *error);

/** Like step, but first resets to `start` if the episode ended or was at another observation. */
PXR_API int pxr_writer_add(pxr_writer *writer, const void *const *start, const pxr_step *step,
                           double timeout, int64_t *index, pxr_error *error);

/** In queue mode, make the current run deliverable although it is short. Never waits. */
PXR_API int pxr_writer_flush(pxr_writer *writer, pxr_error *error);

/**
 * Encode the next episode with nothing learnt from earlier ones. In a `new_block` it then takes
 * just the blocks that it took in a trial. Otherwise they end at other steps, which changes the
 * keys.
 */
PXR_API void pxr_writer_start_afresh(pxr_writer *writer, int new_block);

/**
 * Ask the ring's server for the action at this writer's latest observation. The reply is copied
 * to the action and extra entries of `values` that are not NULL, and its extras are remembered
 * for the next step. Repeating the call after a timeout waits for the same reply.
 */
PXR_API int pxr_writer_act(pxr_writer *writer, void *const *values, double timeout,
                           pxr_error *error);

/* A vector writer has one stream per environment. Its values have a leading axis of `count`. */

enum pxr_autoreset { PXR_AUTORESET_NEXT_STEP = 0, PXR_AUTORESET_SAME_STEP, PXR_AUTORESET_DISABLED };

typedef struct pxr_vector_writer pxr_vector_writer;

typedef struct pxr_vector_step {
    uint32_t size;
    const void *const *values;
    const float *rewards;
    const uint8_t *terminated;
    const uint8_t *truncated;
    const float *priorities;         /* or NULL */
    const void *const *final_values; /* SAME_STEP: read only for the environments that ended */
    const void *const *start_values; /* if not NULL, each step is an add from these, whatever the
                                        autoreset mode */
    const uint32_t *env_ids; /* NULL for all; or the environment of each row, each at most once */
    uint32_t env_count;      /* with `env_ids`: the leading axis of every array, `index` too */
    uint32_t repeat_final;   /* with no `final_values`, the observation before stands in */
} pxr_vector_step;
#define PXR_VECTOR_STEP_INIT                                                                       \
    {                                                                                              \
        .size = sizeof(pxr_vector_step)                                                            \
    }

PXR_API int pxr_vector_writer_open(pxr_ring *ring, uint32_t count, uint32_t autoreset,
                                   pxr_vector_writer **writer, pxr_error *error);
PXR_API void pxr_vector_writer_close(pxr_vector_writer *writer);

/**
 * Encode the frames of each step on this many threads, the caller's included. It starts with 1.
 * What is stored is the same with any number.
 */
PXR_API int pxr_vector_writer_set_threads(pxr_vector_writer *writer, uint32_t threads,
                                          pxr_error *error);

/** The stream of environment `env`, or -1 if there is no such environment. */
PXR_API int64_t pxr_vector_writer_stream(const pxr_vector_writer *writer, uint32_t env);

/** Reset the environments whose `mask` entry is set, or all if it is NULL. */
PXR_API int pxr_vector_writer_reset(pxr_vector_writer *writer, const void *const *values,
                                    const uint8_t *mask, double timeout, pxr_error *error);

/** Reset `count` environments, in any order. The values have a row for each of `env_ids`. */
PXR_API int pxr_vector_writer_reset_some(pxr_vector_writer *writer, const void *const *values,
                                         const uint32_t *env_ids, uint32_t count, double timeout,
                                         pxr_error *error);

/**
 * Where the environment's latest observation lies, or -1 if it has none. Any process can read it
 * with a PXR_READ_PLACES loader, until this environment is written again or closed. From the first
 * call on, a reset keeps the observation before it readable too, at place - 1.
 */
PXR_API int64_t pxr_vector_writer_place(pxr_vector_writer *writer, uint32_t env);

/**
 * Store one step per environment. `index`, unless NULL, gets the tickets, or -1 where the call
 * was an automatic reset. Bad input writes nothing. After a failed wait some environments may be
 * written already: repeat the same call to finish it, or reset all. Other data gets -EINVAL.
 */
PXR_API int pxr_vector_writer_step(pxr_vector_writer *writer, const pxr_vector_step *step,
                                   double timeout, int64_t *index, pxr_error *error);

PXR_API int pxr_vector_writer_flush(pxr_vector_writer *writer, pxr_error *error);
PXR_API int pxr_vector_writer_act(pxr_vector_writer *writer, void *const *values, double timeout,
                                  pxr_error *error);

/** Act for `count` environments, or all if `env_ids` is NULL. The values have a row for each. */
PXR_API int pxr_vector_writer_act_some(pxr_vector_writer *writer, void *const *values,
                                       const uint32_t *env_ids, uint32_t count, double timeout,
                                       pxr_error *error);

/**
 * Send those environments' requests without waiting, so that the server can work while others are
 * stepped. Acting takes the replies. A step or a reset before that withdraws the request.
 */
PXR_API int pxr_vector_writer_ask(pxr_vector_writer *writer, const uint32_t *env_ids,
                                  uint32_t count, pxr_error *error);

/* ---- Reading ----------------------------------------------------------------------------- */

enum pxr_read {
    PXR_READ_TRANSITIONS = 0, /* [B]     replay mode, or a queue with `among` or `epochs` */
    PXR_READ_SEQUENCES,       /* [B, T]  the same */
    PXR_READ_ROLLOUTS,        /* [B, T]  queue mode */
    PXR_READ_EPISODES,        /* [1, T]  T differs from batch to batch; one pass of a replay ring */
    PXR_READ_GATHER,          /* [B]     driven by pxr_loader_gather() */
    PXR_READ_REQUESTS,        /* [B]     the server; B is 1 to batch_size */
    PXR_READ_PLACES,          /* [B]     observations; gather by pxr_vector_writer_place() */
};

enum pxr_feed { PXR_FEED_AUTO = 0, PXR_FEED_URING, PXR_FEED_MAP, PXR_FEED_PREAD };

/** The parts of a batch. Those up to LAST_OBS have one output per schema field of their role. */
enum pxr_part {
    PXR_PART_OBS = 1 << 0,
    PXR_PART_ACTION = 1 << 1,
    PXR_PART_EXTRAS = 1 << 2,
    PXR_PART_NEXT_OBS = 1 << 3,
    PXR_PART_LAST_OBS = 1 << 4,   /* one per row */
    PXR_PART_REWARD = 1 << 5,     /* float32 */
    PXR_PART_TERMINATED = 1 << 6, /* bool */
    PXR_PART_TRUNCATED = 1 << 7,  /* bool */
    PXR_PART_DISCOUNT = 1 << 8,   /* float32 */
    PXR_PART_INDEX = 1 << 9,      /* int64 */
    PXR_PART_WEIGHT = 1 << 10,    /* float32 */
    PXR_PART_FIRST = 1 << 11,     /* bool */
    PXR_PART_LAST = 1 << 12,      /* bool */
    PXR_PART_MASK = 1 << 13,      /* bool */
    PXR_PART_STREAM = 1 << 14,    /* int64 */
    PXR_PART_VERSION = 1 << 15,   /* int64 */
    /* These come with the options that make them, whatever `parts` is. */
    PXR_PART_FUTURE = 1 << 16,       /* one output for each field in `future_mask` */
    PXR_PART_FUTURE_STEPS = 1 << 17, /* int64 */
    PXR_PART_PADDED = 1 << 18, /* bool; one for each rule of `offsets`, whose number is its field */
    /* A server's, if `parts` has them: what led to each observation. 0 at an episode's start. */
    PXR_PART_PREV_ACTION = 1 << 19, /* one output for each field of the action */
    PXR_PART_PREV_REWARD = 1 << 20, /* float32 */
};

/** "obs", "next_obs", "reward" and so on, or NULL for an unknown part. */
PXR_API const char *pxr_part_name(uint32_t part);

#define PXR_HOST (-1) /* the device that is no GPU */

/**
 * (x - mean) / std for one observation field: an image, after uint8 is divided by 255, or a
 * float32 or float64 vector. `count` is 1, or divides the image's channels or the vector's length.
 */
typedef struct pxr_normalize {
    uint32_t size;
    uint32_t field;
    uint32_t count;
    const float *mean;
    const float *std;
} pxr_normalize;

/**
 * Options for one image, in place of the read's `image_dtype` and `shift`. A crop is drawn
 * uniformly from the image and `shift` pixels around it, which repeat its edges.
 */
typedef struct pxr_image_options {
    uint32_t size;
    uint32_t field;
    uint32_t dtype;
    uint32_t shift;
    uint32_t crop_height; /* both 0 for the whole image */
    uint32_t crop_width;
    uint32_t draw; /* images with the same number move together. Those with no options have 0 */
} pxr_image_options;
#define PXR_IMAGE_OPTIONS_INIT                                                                     \
    {                                                                                              \
        .size = sizeof(pxr_image_options)                                                          \
    }

/**
 * Give outputs a time axis, as the first of their `shape`, with their values at these steps from
 * their own in the same episode. One step past its last, an observation is the final one.
 */
typedef struct pxr_offsets {
    uint32_t size;
    uint32_t part; /* one pxr_part */
    int32_t field; /* in the schema, or -1 for every output of the part */
    uint32_t count;
    const int32_t *steps;
} pxr_offsets;

/** For an offset outside its episode: draw no such step, repeat the nearest value, or pad. */
enum pxr_edge { PXR_EDGE_INSIDE = 0, PXR_EDGE_CLAMP, PXR_EDGE_ZERO };

/*
 * With PXR_UNSET for `edge` or `pad`, no episode's end may be out of reach. An episode that is too
 * short for a run, or for offsets in a batch with rewards, gives one padded sample, and sequences
 * have a mask whatever `parts` is. Offsets that look further ahead than the reward are refused.
 */

/** A position holds the reward for its action, or else the reward that led to its observation. */
enum pxr_layout { PXR_LAYOUT_DEPARTURE = 0, PXR_LAYOUT_ARRIVAL };

typedef struct pxr_read_options {
    uint32_t size;
    uint32_t read;
    uint32_t batch_size;
    uint32_t length; /* sequences and rollouts */
    uint32_t n_step; /* transitions and gather. Sequences refuse it: see run_n_step */
    uint32_t cross_episodes;
    double gamma;
    uint32_t per_stream;
    uint32_t manual_release;
    uint32_t prioritized;
    uint32_t has_seed; /* a seed without it is refused */
    double alpha;
    double beta;
    uint64_t seed;
    uint64_t min_steps;
    double max_wait;  /* requests: how long the first may wait for others */
    int32_t device;   /* PXR_HOST, or a CUDA device's number */
    int32_t prefetch; /* -1: 2 for replay on a GPU, else 0 */
    uint32_t threads;
    uint32_t feed;
    uint32_t image_dtype; /* 0 keeps the stored dtype; normalize then makes it float32 */
    uint32_t channels_first;
    uint32_t shift;
    uint32_t parts;            /* pxr_part bits; 0 for this read's usual ones */
    const uint8_t *field_mask; /* one flag per schema field, or NULL for all */
    const pxr_normalize *const *normalize;
    uint32_t normalize_count;
    const pxr_image_options *const *images;
    uint64_t image_count;
    /*
     * Transitions and sequences start only at these indices, unless this is NULL. They are copied.
     * -1 and steps that are gone are skipped, and an index counts as often as it is given.
     */
    const int64_t *among;
    uint64_t among_count;
    uint64_t epochs; /* shuffled passes without replacement, and then -ENODATA. 0 draws for ever */
    const pxr_offsets *const *offsets; /* transitions, sequences and gather */
    uint32_t offsets_count;
    uint32_t edge;
    const uint8_t
        *future_mask;         /* transitions: the observation fields to give at a later step too */
    double future_gamma;      /* the chance of k steps on is in proportion to this ** k */
    uint32_t stride;          /* sequences: start at multiples of this in an episode */
    uint32_t pad;             /* sequences: runs may end early. gather: -1 gives padding */
    uint32_t layout;          /* sequences */
    uint32_t fresh_first;     /* sequences: serve each new run once, before random ones */
    uint32_t run_n_step;      /* sequences and gather: if not 0, the n_step, with next_obs */
    uint32_t gather_length;   /* if not 0, gather gives [B, T] runs of this length */
    uint32_t shift_each_step; /* draw shift and crop anew for each position and offset */
    uint32_t no_final_obs;    /* final observations are stand-ins, which offsets count as outside */
    /*
     * With `epochs`, and unless `shard_count` is 0: read only this share of each pass. Give every
     * rank the same seed, or none. The shares then cover the pass and have equal lengths.
     */
    uint32_t shard_rank;
    uint32_t shard_count;
} pxr_read_options;
#define PXR_READ_OPTIONS_INIT                                                                      \
    {                                                                                              \
        .size = sizeof(pxr_read_options), .n_step = 1, .gamma = 0.99, .alpha = 0.6, .beta = 0.4,   \
        .min_steps = 1, .max_wait = 0.002, .device = PXR_HOST, .prefetch = -1, .threads = 1,       \
        .future_gamma = 1, .stride = 1, .edge = PXR_UNSET, .pad = PXR_UNSET                        \
    }

typedef struct pxr_loader pxr_loader;

/** One array of every batch. Its full shape is the batch's leading shape, then `shape`. */
typedef struct pxr_output {
    uint32_t size;
    uint32_t part;
    int32_t field; /* in the schema, or -1 */
    uint32_t dtype;
    uint32_t per_row; /* leading shape [rows] rather than [rows, length] */
    uint32_t rank;
    uint64_t shape[PXR_MAX_RANK];
    uint64_t item_bytes; /* of one `shape`, with any time axis */
} pxr_output;

typedef struct pxr_batch {
    uint32_t size;
    uint32_t rows;
    uint32_t length; /* 1 in [B] batches */
    uint32_t steps;  /* real ones, without padding */
    /* Requests only: one per row, for pxr_loader_reply(). Valid until the next batch. */
    const uint64_t *tokens;
} pxr_batch;
#define PXR_BATCH_INIT                                                                             \
    {                                                                                              \
        .size = sizeof(pxr_batch)                                                                  \
    }

/**
 * Make a loader. A read that can never be satisfied fails here with -EINVAL and the size needed.
 * So does an option that the read would ignore.
 * A ring has one queue consumer and one server at a time: a second fails with -EBUSY.
 */
PXR_API int pxr_loader_open(pxr_ring *ring, const pxr_read_options *options, pxr_loader **loader,
                            pxr_error *error);

/** Wait for the loader's device work, release the steps it delivered, and free it. */
PXR_API void pxr_loader_close(pxr_loader *loader);

/** Close without releasing: the steps that the loader still holds go to the next consumer. */
PXR_API void pxr_loader_abandon(pxr_loader *loader);

PXR_API uint32_t pxr_loader_output_count(const pxr_loader *loader);
PXR_API int pxr_loader_output(const pxr_loader *loader, uint32_t index, pxr_output *output,
                              pxr_error *error);

/** The number of the output for this part and schema field (-1 for none), or -ENOENT. */
PXR_API int pxr_loader_find_output(const pxr_loader *loader, uint32_t part, int32_t field);

/**
 * Stage the next batch in place of the last one, and give its leading shape. Allocates only while
 * staging grows to fit. The loader stays usable after any failure:
 *   -ETIMEDOUT, -ENODATA, -EOWNERDEAD, -EDEADLK   see the top of this file
 *   -ENOBUFS  a queue is full and nothing can be delivered
 */
PXR_API int pxr_loader_next(pxr_loader *loader, double timeout, pxr_batch *batch, pxr_error *error);

/**
 * pxr_loader_next() in two halves, for a caller that can fail before it has used the batch. A
 * peeked batch can be expanded, but is not delivered: next and peek give it again, and release and
 * close leave its steps in the queue. Accepting delivers it, and does nothing if there is none.
 * To join several loaders' batches, peek each, expand each into its own rows, and accept each.
 */
PXR_API int pxr_loader_peek(pxr_loader *loader, double timeout, pxr_batch *batch, pxr_error *error);
PXR_API void pxr_loader_accept(pxr_loader *loader);

/** Stage exactly these steps, on a GATHER loader. Fails with -ERANGE for one that is not held. */
PXR_API int pxr_loader_gather(pxr_loader *loader, const int64_t *index, size_t count,
                              pxr_batch *batch, pxr_error *error);

/**
 * Decode the staged batch into the caller's buffers: one per output, each C-contiguous and aligned
 * to its dtype, or NULL to skip it. On a GPU they are device pointers, and the work is queued on
 * `stream` (a CUstream or cudaStream_t; NULL for the default) without waiting for it.
 */
PXR_API int pxr_loader_expand(pxr_loader *loader, void *const *outputs, void *stream,
                              pxr_error *error);

/**
 * Before next, peek or gather: name the buffers that its batch will be expanded into, which hold
 * `rows` of `length` positions. A host loader that does not prefetch builds a batch of that shape
 * in them, which saves a copy. Still call pxr_loader_expand(). Until that batch is last expanded
 * the buffers must stay valid and unchanged, and after a failure they hold nothing of use.
 */
PXR_API int pxr_loader_lend(pxr_loader *loader, void *const *outputs, uint32_t rows,
                            uint32_t length, pxr_error *error);

/** Queue mode: free every step delivered so far. */
PXR_API int pxr_loader_release(pxr_loader *loader, pxr_error *error);

/**
 * With `epochs`: the batches of all the passes, by the runs that are whole when this is first
 * asked. Fails with -EINVAL for any other loader, and -EAGAIN before `min_steps` is reached.
 */
PXR_API int pxr_loader_length(pxr_loader *loader, uint64_t *batches, pxr_error *error);

/** With `epochs`: if no batch is left, make as many passes again, in new orders. */
PXR_API int pxr_loader_restart(pxr_loader *loader, pxr_error *error);

/** Give a gather another seed, which its shifts and crops follow from then on. */
PXR_API int pxr_loader_set_seed(pxr_loader *loader, uint64_t seed, pxr_error *error);

/** These change the batches that are not staged yet. `count` is 1, or the number of their rows. */
PXR_API int pxr_loader_set_beta(pxr_loader *loader, double beta, pxr_error *error);
PXR_API int pxr_loader_set_gamma(pxr_loader *loader, double gamma, pxr_error *error);
PXR_API int pxr_loader_set_n_step(pxr_loader *loader, const uint32_t *n_steps, size_t count,
                                  pxr_error *error);

/**
 * Where the loader is, after the last batch that it delivered. The bytes are the loader's, until
 * the next save. A batch that is peeked and not accepted must be peeked again. Fails with -EINVAL
 * for a queue's consumer, a server or a gather, which have no state.
 */
PXR_API int pxr_loader_save_state(pxr_loader *loader, const void **state, size_t *bytes,
                                  pxr_error *error);

/**
 * Go on from a saved state, with its seed, beta, gamma and n_step. If the ring holds what it held
 * then, the batches are those that followed the save. A state that is damaged, or from a loader
 * that chooses steps in another way, fails with -EINVAL and changes nothing.
 */
PXR_API int pxr_loader_load_state(pxr_loader *loader, const void *state, size_t bytes,
                                  pxr_error *error);

/**
 * Answer `count` requests. `values` holds host arrays with that leading axis, for every action
 * field and any of the extras. Clients that have died or moved on are skipped. Their steps get this
 * process's pxr_ring_version(), or while that is 0 the last that it published.
 */
PXR_API int pxr_loader_reply(pxr_loader *loader, const uint64_t *tokens, size_t count,
                             const void *const *values, pxr_error *error);

typedef struct pxr_loader_stats {
    uint32_t size;
    uint32_t feed; /* the one in use: never AUTO */
    uint32_t prefetch;
    uint32_t threads;
    uint64_t host_bytes;
    uint64_t device_bytes;
    uint64_t staged_bytes; /* of the batches delivered so far */
    uint64_t batches;
    uint64_t redrawn;     /* samples that were overwritten while being read */
    const char *expand;   /* "cuda", "avx512", "avx2" or "portable" */
    const char *fallback; /* each fallback taken and why, or ""; lives as long as the loader */
    const char *warning;  /* the part of `fallback` that the user should be told unasked */
    /* As last set or loaded. `n_steps` has one value, or one for each row, and lasts until then. */
    double beta;
    double gamma;
    const uint32_t *n_steps;
    uint64_t n_step_count;
} pxr_loader_stats;

PXR_API void pxr_loader_get_stats(pxr_loader *loader, pxr_loader_stats *stats);

/* ---- Counters ---------------------------------------------------------------------------- */

/*
 * A number that processes add to and wait for, in zeroed memory that the caller shares between
 * them. Whoever reads a total also sees what was written before each addition that it includes.
 */
typedef struct pxr_counter {
    uint64_t opaque[8];
} pxr_counter;

/** Makes a system call only if someone sleeps until the new total. */
PXR_API void pxr_counter_add(pxr_counter *counter, uint64_t amount);
PXR_API uint64_t pxr_counter_read(const pxr_counter *counter);

/** Wait for a total of at least `least`. It spins briefly first, while nobody wants its CPU. */
PXR_API int pxr_counter_await(pxr_counter *counter, uint64_t least, double timeout,
                              pxr_error *error);

/* ---- Between machines -------------------------------------------------------------------- */

/*
 * An exporter consumes a queue ring and packs its steps, still encoded, for any transport. An
 * importer writes them to a ring with the same fields, one stream for each stream at the source.
 * Packets must arrive in order, and both ends must run the same format version.
 */
typedef struct pxr_exporter pxr_exporter;
typedef struct pxr_importer pxr_importer;

PXR_API int pxr_exporter_open(pxr_ring *ring, pxr_exporter **exporter, pxr_error *error);
PXR_API void pxr_exporter_close(pxr_exporter *exporter);

/**
 * Pack and release all that has been written. Waits until there are `min_steps` steps, a writer
 * is blocked, or the timeout finds anything at all. The packet is valid until the next call.
 * Fails with -ENODATA once the ring is shut down and empty.
 */
PXR_API int pxr_exporter_next(pxr_exporter *exporter, uint64_t min_steps, double timeout,
                              const void **packet, size_t *bytes, pxr_error *error);

PXR_API int pxr_importer_open(pxr_ring *ring, pxr_importer **importer, pxr_error *error);

/** Close the importer and the streams that it opened. */
PXR_API void pxr_importer_close(pxr_importer *importer);

/** Write a packet's steps, and count them in `steps`. After a failed wait, repeat the packet. */
PXR_API int pxr_importer_write(pxr_importer *importer, const void *packet, size_t bytes,
                               double timeout, uint64_t *steps, pxr_error *error);

/* ---- The machine ------------------------------------------------------------------------- */

typedef struct pxr_memory_info {
    uint32_t size;
    uint64_t shm_free;
    uint64_t shm_total;
    uint64_t available;    /* to this process, within its cgroup */
    uint64_t cgroup_limit; /* 0 if there is none */
} pxr_memory_info;

PXR_API void pxr_probe_memory(pxr_memory_info *info);

/** The CPUs in this thread's affinity, or fewer if a cgroup's quota, rounded up, allows fewer. */
PXR_API uint32_t pxr_usable_cpus(void);

/** Try a real read through io_uring. On failure `error` says why, and what would allow it. */
PXR_API int pxr_probe_uring(pxr_error *error);

typedef struct pxr_device_info {
    uint32_t size;
    uint32_t driver_version;     /* 13000 for CUDA 13.0 */
    uint32_t compute_capability; /* 90 for 9.0 */
    uint64_t memory;
    char name[128];
    char fallback[512]; /* each fallback that its loaders take and why, or "" */
} pxr_device_info;

/** Load the CUDA driver and run the self-check on `device`. Fails with -ENODEV. */
PXR_API int pxr_probe_device(int32_t device, pxr_device_info *info, pxr_error *error);

/*
 * Output buffers for programs with no CUDA code of their own. `device` may be PXR_HOST. Freeing
 * waits only for the work that pixring has queued, so finish your own first.
 */
PXR_API int pxr_device_alloc(int32_t device, size_t bytes, void **buffer, pxr_error *error);
PXR_API void pxr_device_free(int32_t device, void *buffer);

/**
 * Copy from such a buffer to the host, after the work queued on `stream`, and wait for it. A
 * stream that is capturing a graph is refused.
 */
PXR_API int pxr_device_read(int32_t device, void *host, const void *buffer, size_t bytes,
                            void *stream, pxr_error *error);

#ifdef __cplusplus
}
#endif

#endif
