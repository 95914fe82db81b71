#include "launcher/commands/peek.h"

#include "launcher/base/files.h"
#include "launcher/commands/subject.h"
#include "launcher/display/console.h"
#include "launcher/display/monitor.h"
#include "launcher/display/sheet.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_FRAMES 32
#define DEFAULT_BYTES (128U << 20)
#define ATTEMPTS 64
#define SHOWN_BYTES 1000

typedef struct peek {
    pxr_ring *ring;
    uint32_t field_number;
    pxr_field field;
    bool is_text; /* it is printed, and not drawn */
    uint32_t wanted;
    uint32_t count;
    uint8_t *values;
    int64_t *index;
} peek;

static bool next_field(peek *self, uint32_t from)
{
    pxr_field *field = &self->field;
    for (uint32_t i = from; pxr_schema_field(pxr_ring_schema(self->ring), i, field, NULL) == 0;
         i++) {
        self->field_number = i;
        if (self->is_text ? field->dtype == PXR_TEXT
                          : field->image == PXR_IMAGE_YES && field->rank >= 2 && field->bytes)
            return true;
    }
    return false;
}

static bool has_field(peek *self, const char *name)
{
    bool found = next_field(self, 0);
    while (found && name && strcmp(name, self->field.name) != 0)
        found = next_field(self, self->field_number + 1);
    return found;
}

/* By the field's name, or by its key in the observation. */
static int find_field(peek *self, const char *name, pxr_error *error)
{
    if (has_field(self, name) || (name && has_field(self, format_text("obs.%s", name).text)))
        return 0;
    long_text known = {""};
    for (uint32_t from = 0; next_field(self, from); from = self->field_number + 1)
        known = format_text("%s%s%s", known.text, *known.text ? ", " : "", self->field.name);
    if (self->is_text)
        return set_error(error, -EINVAL,
                         "the ring has no text \"%.255s\". To draw an image, add -o FILE.png.%s%s",
                         name, *known.text ? " Or give --field one of: " : "", known.text);
    const char *or_text = "To print text, give --field and no -o.";
    if (*known.text)
        return set_error(error, -EINVAL,
                         "the ring has no image \"%.255s\". %s Or give --field one of: %s", name,
                         or_text, known.text);
    return set_error(error, -EINVAL,
                     "the ring has no image to show. `pixring info` lists its fields. %s", or_text);
}

/* The step that lies `tile` of the way through those held. Writers may evict it at any moment. */
static int fetch(peek *self, pxr_loader *loader, uint32_t tile, pxr_error *error)
{
    int code = -ERANGE;
    for (uint64_t attempt = 0; code == -ERANGE && attempt < ATTEMPTS; attempt++) {
        pxr_ring_stats stats = take_reading(self->ring).stats;
        if (!stats.steps)
            break;
        uint64_t place =
            self->wanted > 1 ? tile * (stats.steps - 1) / (self->wanted - 1) : stats.steps - 1;
        int64_t index = (int64_t)(stats.written - stats.steps +
                                  (place + attempt * attempt * attempt) % stats.steps);
        pxr_batch batch = PXR_BATCH_INIT;
        code = pxr_loader_gather(loader, &index, 1, &batch, error);
        self->index[self->count] = index;
    }
    if (code)
        return code == -ERANGE ? 0 : code;
    void *buffers[] = {self->values + self->count++ * self->field.bytes};
    return pxr_loader_expand(loader, buffers, NULL, error);
}

static int fetch_all(peek *self, pxr_error *error)
{
    uint8_t mask[PXR_MAX_FIELDS] = {0};
    mask[self->field_number] = 1;
    pxr_read_options read = PXR_READ_OPTIONS_INIT;
    read.read = PXR_READ_GATHER;
    read.batch_size = 1;
    read.parts = PXR_PART_OBS | PXR_PART_ACTION | PXR_PART_EXTRAS;
    read.field_mask = mask;
    pxr_loader *loader = NULL;
    int code = pxr_loader_open(self->ring, &read, &loader, error);
    if (code)
        return code;
    for (uint32_t tile = 0; tile < self->wanted && !code; tile++)
        code = fetch(self, loader, tile, error);
    pxr_loader_close(loader);
    return code;
}

static int collect(peek *self, const options *given, pxr_error *error)
{
    int code = find_field(self, given->field, error);
    if (code)
        return code;
    self->wanted = given->count ? (uint32_t)given->count : DEFAULT_FRAMES;
    while (!given->count && self->wanted > 1 && self->wanted * self->field.bytes > DEFAULT_BYTES)
        self->wanted /= 2;
    uint64_t held = pxr_ring_length(self->ring);
    if (held < self->wanted)
        self->wanted = (uint32_t)held;
    if (self->wanted) {
        self->values = malloc(self->wanted * self->field.bytes);
        self->index = malloc(self->wanted * sizeof *self->index);
        code = self->values && self->index ? fetch_all(self, error) : out_of_memory(error);
    }
    if (code || self->count)
        return code;
    return set_error(error, -ENODATA,
                     "the ring holds no step to show. Try again once it has some.");
}

static int draw(const peek *self, const char *file, pxr_error *error)
{
    sheet drawn = {0};
    bool failed = sheet_draw(&self->field, self->values, self->count, &drawn, error) ||
                  sheet_write(&drawn, file, error);
    if (!failed)
        console_warn("wrote %u frames of \"%s\", from step %" PRId64 " to %" PRId64 ", to %s.",
                     self->count, self->field.name, self->index[0], self->index[self->count - 1],
                     file);
    free(drawn.pixels);
    return failed;
}

static void print(const peek *self)
{
    for (uint32_t i = 0; i < self->count; i++) {
        const char *text = (const char *)self->values + i * self->field.bytes;
        size_t bytes = strnlen(text, self->field.bytes);
        console_line("%" PRId64 "  %.*s%s", self->index[i],
                     (int)(bytes < SHOWN_BYTES ? bytes : SHOWN_BYTES), text,
                     bytes > SHOWN_BYTES ? "..." : "");
    }
}

int command_peek(const options *given)
{
    peek self = {.field = PXR_FIELD_INIT, .is_text = !given->file};
    pxr_error error;
    subject seen;
    if ((given->file && check_output(given->file, PXR_FILE_PICTURE, given->force, &error)) ||
        subject_open(given->name, &seen, &error))
        return console_fail(&error);
    self.ring = seen.ring;
    bool failed =
        collect(&self, given, &error) || (given->file && draw(&self, given->file, &error));
    if (!failed && self.is_text)
        print(&self);
    free(self.values);
    free(self.index);
    pxr_ring_close(self.ring);
    return failed ? console_fail(&error) : 0;
}
