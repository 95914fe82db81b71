/*
 * The inside of a block. Encoded frames grow up from its start and rows grow down from its end.
 * Every row holds an observation; a step's row also holds the action that led there, so the step
 * starts from the row before it. Row 0 is never a step.
 */
#pragma once

#include "lib/codec/stored.h"
#include "lib/schema.h"

#include <string.h>

enum row_flag {
    ROW_STEP = 1,
    ROW_FIRST = 2, /* a step that starts an episode, or the observation that it starts from */
    ROW_TERMINATED = 4,
    ROW_TRUNCATED = 8,
    ROW_AFTER_FLUSH = 16,
};

/* With FEATURE_HISTORY a step's other flag bits count the steps before it in its episode. */
#define ROW_POSITION_SHIFT 5
#define ROW_LAST_POSITION (UINT32_MAX >> ROW_POSITION_SHIFT) /* stands for all later ones too */

/* With FEATURE_HISTORY a row that is no step has the second member of each union. */
typedef struct __attribute__((packed, aligned(4))) row_header {
    union __attribute__((packed)) {
        uint64_t ticket;
        uint64_t stream;
    };
    union __attribute__((packed)) {
        struct {
            float reward;
            uint32_t version;
        };
        uint64_t previous; /* in row 0: a link to the stream's block before, or 0 */
    };
    uint32_t flags;
} row_header;

static inline uint32_t row_position(row_header step)
{
    return step.flags >> ROW_POSITION_SHIFT;
}

/* Where a piece lies in its block. */
typedef struct extent {
    uint32_t offset;
    uint32_t length; /* with its tag; 0 for none */
} extent;

typedef struct frame_ref {
    extent key;
    extent delta;
} frame_ref;

/* What a row holds for a field that is stored as frames. */
typedef struct row_frames {
    frame_ref newest;
    uint32_t older; /* 1 + the offset of the other frame_refs, or 0 to take the last row's */
} row_frames;

/* A row is its header, the action and extras, then the observation's fields. Mutable
 * extras lie in columns, and have offsets past its end for a writer's and a server's own use. */
typedef struct row_layout {
    uint32_t bytes;
    uint32_t reply_end; /* of a row with its mutable extras, which follow the rest, or of its last
                           extra */
    uint32_t offsets[PXR_MAX_FIELDS];
    uint32_t reply_offsets[PXR_MAX_FIELDS]; /* the same, but text lies in full at the end */
} row_layout;

row_layout row_layout_of(const pxr_schema *schema);

/* A block to read from. It may be torn or damaged, so every access is checked. */
typedef struct block_view {
    const uint8_t *memory;
    uint32_t bytes;
    const row_layout *layout;
} block_view;

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ 1
#endif
#endif

#ifdef __SANITIZE_THREAD__
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#endif

/* The one intended race: a writer may be reusing the source. Check the generation afterwards. */
static inline void validated_copy(void *to, const void *from, size_t bytes)
{
#ifdef __SANITIZE_THREAD__
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
    memcpy(to, from, bytes);
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
#else
    memcpy(to, from, bytes);
#endif
}

static inline uint32_t extent_bytes(extent at)
{
    return length_bytes(at.length);
}

static inline bool view_has_row(const block_view *view, uint32_t row)
{
    return ((uint64_t)row + 1) * view->layout->bytes <= view->bytes;
}

/* These three need a row that view_has_row(). */
static inline const uint8_t *view_row(const block_view *view, uint32_t row)
{
    return view->memory + view->bytes - (size_t)(row + 1) * view->layout->bytes;
}

static inline row_header view_header(const block_view *view, uint32_t row)
{
    row_header header;
    validated_copy(&header, view_row(view, row), sizeof header);
    return header;
}

static inline void view_field(const block_view *view, uint32_t row, uint32_t number, void *value,
                              size_t bytes)
{
    validated_copy(value, view_row(view, row) + view->layout->offsets[number], bytes);
}

/* Whether a piece of this field could lie there. None is empty, or larger than a raw frame. */
static inline bool view_has_piece(const block_view *view, const field *of, extent at)
{
    uint64_t bytes = round_up(extent_bytes(at), 8);
    return bytes && bytes <= padded_bytes(of->frame_bytes) && at.offset % 8 == 0 &&
           at.offset + bytes <= view->bytes;
}

/* The frames of field `number` at `row`, oldest first. False if they do not lie in the block. */
bool view_frames(const block_view *view, uint32_t row, uint32_t number, const field *of,
                 frame_ref *frames);
