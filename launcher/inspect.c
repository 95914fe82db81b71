/* `ls`, `info` and `rm`. */
#include "commands.h"
#include "console.h"
#include "monitor.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static const char *const role_names[] = {
    [PXR_OBSERVATION] = "observation", [PXR_ACTION] = "action", [PXR_EXTRA] = "extra", NULL};

static const char *state_of(const pxr_ring_entry *entry)
{
    if (entry->status)
        return entry->status == -EBADMSG ? "damaged" : "unreadable";
    if (entry->in_use)
        return "in use";
    return entry->keep ? "kept" : "stale";
}

static json_t *entry_to_json(const pxr_ring_entry *entry)
{
    json_t *object = json_object();
    report_put_text(object, "name", entry->name);
    report_put_text(object, "state", state_of(entry));
    report_put_flag(object, "keep", entry->keep);
    report_put_text(object, "mode", entry->status ? NULL : name_of(mode_names, entry->mode));
    report_put_text(object, "backing",
                    entry->status ? NULL : name_of(backing_names, entry->backing));
    report_put_count(object, "steps", (int64_t)entry->steps);
    report_put_count(object, "bytes_reserved", (int64_t)entry->bytes_reserved);
    return object;
}

static void print_entry(const pxr_ring_entry *entry, bool is_first)
{
    /* The name comes last, so that a long or wide one cannot upset the columns. */
    if (is_first)
        console_line("%-10s  %-6s  %-7s %14s %10s  %s", "state", "mode", "backing", "steps",
                     "reserved", "name");
    console_line("%-10s  %-6s  %-7s %14s %10s  %s", state_of(entry),
                 entry->status ? "-" : name_of(mode_names, entry->mode),
                 entry->status ? "-" : name_of(backing_names, entry->backing),
                 entry->status ? "-" : count_text((double)entry->steps).text,
                 size_text(entry->bytes_reserved).text, entry->name);
}

int command_ls(const options *given)
{
    json_t *list = json_array();
    pxr_ring_entry entry = {.size = sizeof entry};
    pxr_error error;
    const char *after = NULL;
    for (; pxr_ring_list(after, &entry, &error) == 0; after = entry.name) {
        if (given->json)
            json_array_append_new(list, entry_to_json(&entry));
        else
            print_entry(&entry, !after);
    }
    if (given->json)
        report_print(json_incref(list));
    else if (!after && error.code == -ENOENT)
        console_line("No rings.");
    json_decref(list);
    return error.code == -ENOENT ? 0 : console_fail(&error);
}

static json_t *field_to_json(const pxr_field *field)
{
    json_t *object = json_object();
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < field->rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)field->shape[axis]));
    report_put_text(object, "name", field->name);
    report_put_text(object, "role", name_of(role_names, field->role));
    report_put_text(object, "dtype", pxr_dtype_name(field->dtype));
    json_object_set_new(object, "shape", shape);
    report_put_flag(object, "image", field->image == PXR_IMAGE_YES);
    report_put_count(object, "frame_stack", field->frame_stack ? field->frame_stack : 1);
    report_put_count(object, "stack_axis", field->stack_axis);
    report_put_count(object, "bytes", (int64_t)field->bytes);
    return object;
}

static json_t *ring_to_json(const pxr_ring *ring, const pxr_ring_stats *stats)
{
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {{"format_version", stats->format_version},
                  {"capacity", stats->capacity},
                  {"steps", stats->steps},
                  {"written", stats->written},
                  {"episodes", stats->episodes},
                  {"delivered", stats->delivered},
                  {"bytes_used", stats->bytes_used},
                  {"bytes_reserved", stats->bytes_reserved},
                  {"bytes_limit", stats->bytes_limit},
                  {"blocks", stats->blocks},
                  {"block_bytes", stats->block_bytes},
                  {"writers", stats->writers},
                  {"writers_waiting", stats->writers_waiting},
                  {"writers_max", stats->writers_max},
                  {"writers_died", stats->writers_died},
                  {"stale_updates", stats->stale_updates},
                  {"weights_version", stats->weights_version}};
    json_t *object = json_object();
    report_put_text(object, "name", pxr_ring_name(ring));
    report_put_text(object, "path", pxr_ring_path(ring));
    report_put_text(object, "mode", name_of(mode_names, stats->mode));
    report_put_text(object, "backing", name_of(backing_names, stats->backing));
    report_put_text(object, "codec", name_of(codec_names, stats->codec));
    report_put_count(object, "level", stats->level);
    report_put_flag(object, "keep", stats->keep);
    report_put_flag(object, "shut_down", stats->shut_down);
    report_put_flag(object, "memory_limited", stats->memory_limited);
    json_object_set_new(object, "replay_ratio",
                        stats->replay_ratio > 0 ? json_real(stats->replay_ratio) : json_null());
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        report_put_count(object, counts[i].key, (int64_t)counts[i].value);
    report_put_real(object, "bytes_per_step", bytes_per_step(stats));

    json_t *fields = json_array();
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(pxr_ring_schema(ring), i, &field, NULL) == 0; i++)
        json_array_append_new(fields, field_to_json(&field));
    json_object_set_new(object, "fields", fields);
    return object;
}

static void print_field(const pxr_field *field)
{
    char shape[PXR_MAX_RANK * 24] = "";
    for (uint32_t axis = 0; axis < field->rank; axis++) {
        size_t used = strlen(shape);
        snprintf(shape + used, sizeof shape - used, "%s%" PRIu64, axis ? ", " : "",
                 field->shape[axis]);
    }
    char stack[48] = "";
    if (field->frame_stack > 1)
        snprintf(stack, sizeof stack, ", %u frames on the %s axis", field->frame_stack,
                 field->stack_axis ? "last" : "first");
    console_line("%-12s %s: %s (%s)%s%s", name_of(role_names, field->role), field->name,
                 pxr_dtype_name(field->dtype), shape,
                 field->image == PXR_IMAGE_YES ? ", image" : "", stack);
}

static void print_ring(const pxr_ring *ring, const pxr_ring_stats *stats)
{
    const char *path = pxr_ring_path(ring);
    console_line("name         %s", pxr_ring_name(ring));
    console_line("mode         %s%s%s", name_of(mode_names, stats->mode),
                 stats->keep ? ", kept" : "", stats->shut_down ? ", shut down" : "");
    console_line("backing      %s%s%s", name_of(backing_names, stats->backing), path ? " " : "",
                 path ? path : "");
    if (stats->codec == PXR_CODEC_ZSTD)
        console_line("codec        zstd, level %d", stats->level);
    else
        console_line("codec        %s", name_of(codec_names, stats->codec));
    console_line("steps        %s held of at most %s%s", count_text((double)stats->steps).text,
                 count_text((double)stats->capacity).text,
                 stats->memory_limited ? ", but memory ran out first" : "");
    console_line("so far       %s written, %s episodes, %s delivered",
                 count_text((double)stats->written).text, count_text((double)stats->episodes).text,
                 count_text((double)stats->delivered).text);
    console_line("memory       %s used of %s, %s reserved, %s bytes a step",
                 size_text(stats->bytes_used).text, size_text(stats->bytes_limit).text,
                 size_text(stats->bytes_reserved).text, count_text(bytes_per_step(stats)).text);
    console_line("blocks       %s of %s", count_text((double)stats->blocks).text,
                 size_text(stats->block_bytes).text);
    console_line("writers      %u open of at most %u, %u waiting, %" PRIu64 " died", stats->writers,
                 stats->writers_max, stats->writers_waiting, stats->writers_died);
    if (stats->replay_ratio > 0)
        console_line("replay ratio %g", stats->replay_ratio);
    if (stats->weights_version)
        console_line("weights      version %" PRIu64, stats->weights_version);
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(pxr_ring_schema(ring), i, &field, NULL) == 0; i++)
        print_field(&field);
}

int command_info(const options *given)
{
    pxr_ring *ring = NULL;
    pxr_error error;
    if (pxr_ring_open(given->name, &ring, &error))
        return console_fail(&error);
    reading now = take_reading(ring);
    if (given->json)
        report_print(ring_to_json(ring, &now.stats));
    else
        print_ring(ring, &now.stats);
    pxr_ring_close(ring);
    return 0;
}

int command_rm(const options *given)
{
    pxr_error error = {0};
    if (pxr_ring_remove(given->name, given->force, &error) == -EBUSY)
        set_error(&error, -EBUSY, "the ring \"%s\" is in use. Stop its users, or add --force.",
                  given->name);
    return error.code ? console_fail(&error) : 0;
}
