#include "launcher/commands/inspect.h"

#include "launcher/commands/subject.h"
#include "launcher/display/console.h"
#include "launcher/display/monitor.h"
#include "launcher/display/report.h"
#include "launcher/display/storage.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static const char *state_of(const pxr_ring_entry *entry)
{
    if (entry->is_newer)
        return "newer";
    if (entry->status)
        return entry->status == -EBADMSG ? "damaged" : "unreadable";
    if (entry->in_use)
        return "in use";
    return entry->keep ? "kept" : "stale";
}

static json_t *entry_to_json(const pxr_ring_entry *entry)
{
    const report_entry entries[] = {
        {"name", report_text(entry->name)},
        {"state", report_text(state_of(entry))},
        {"keep", json_boolean(entry->keep)},
        {"mode", report_text(entry->status ? NULL : pxr_mode_name(entry->mode))},
        {"backing", report_text(entry->status ? NULL : pxr_backing_name(entry->backing))},
        {"steps", json_integer(entry->steps)},
        {"bytes_reserved", json_integer(entry->bytes_reserved)},
    };
    return report_object(entries, COUNT_OF(entries));
}

static void print_entry(const pxr_ring_entry *entry, bool is_first)
{
    /* The name comes last, so that a long or wide one cannot upset the columns. */
    if (is_first)
        console_line("%-10s  %-6s  %-7s %14s %10s  %s", "state", "mode", "backing", "steps",
                     "reserved", "name");
    console_line("%-10s  %-6s  %-7s %14s %10s  %s", state_of(entry),
                 entry->status ? "-" : pxr_mode_name(entry->mode),
                 entry->status ? "-" : pxr_backing_name(entry->backing),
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

typedef struct figures {
    const pxr_schema *schema;
    pxr_ring_stats stats;
    pxr_field_stats fields[PXR_MAX_FIELDS];
} figures;

static json_t *field_to_json(const pxr_field *field, const pxr_field_stats *stats)
{
    json_t *shape = json_array();
    for (uint32_t axis = 0; axis < field->rank; axis++)
        json_array_append_new(shape, json_integer(field->shape[axis]));
    const report_entry entries[] = {
        {"name", report_text(field->name)},
        {"role", report_text(pxr_role_name(field->role))},
        {"dtype", report_text(pxr_dtype_name(field->dtype))},
        {"shape", shape},
        {"image", json_boolean(field->image == PXR_IMAGE_YES)},
        {"mutable", json_boolean(field->is_mutable)},
        {"frame_stack", json_integer(field->frame_stack ? field->frame_stack : 1)},
        {"stack_axis", json_integer(field->stack_axis)},
        {"bytes", json_integer(field->bytes)},
    };
    return with_storage(report_object(entries, COUNT_OF(entries)), field, stats);
}

static json_t *ring_to_json(const subject *seen, const figures *found)
{
    const pxr_ring_stats *stats = &found->stats;
    pxr_ring *ring = seen->ring;
    bool is_saved = *seen->file.text;
    json_t *fields = json_array();
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(found->schema, i, &field, NULL) == 0; i++)
        json_array_append_new(fields, field_to_json(&field, &found->fields[i]));
    const report_entry entries[] = {
        {"name", report_text(is_saved ? NULL : pxr_ring_name(ring))},
        {"path", report_text(is_saved ? seen->file.text : pxr_ring_path(ring))},
        {"mode", report_text(pxr_mode_name(stats->mode))},
        {"backing", report_text(is_saved ? "snapshot" : pxr_backing_name(stats->backing))},
        {"codec", report_text(pxr_codec_name(stats->codec))},
        {"max_error", json_integer(stats->max_error)},
        {"quality", report_quality(stats->quality)},
        {"level", json_integer(stats->level)},
        {"keep", json_boolean(stats->keep)},
        {"shut_down", json_boolean(stats->shut_down)},
        {"memory_limited", json_boolean(stats->memory_limited)},
        {"replay_ratio", stats->replay_ratio > 0 ? json_real(stats->replay_ratio) : json_null()},
        {"format_version", json_integer(stats->format_version)},
        {"capacity", json_integer(stats->capacity)},
        {"steps", json_integer(stats->steps)},
        {"written", json_integer(stats->written)},
        {"episodes", json_integer(stats->episodes)},
        {"delivered", json_integer(stats->delivered)},
        {"bytes_used", json_integer(stats->bytes_used)},
        {"bytes_reserved", json_integer(stats->bytes_reserved)},
        {"bytes_limit", json_integer(stats->bytes_limit)},
        {"blocks", json_integer(stats->blocks)},
        {"block_bytes", json_integer(stats->block_bytes)},
        {"writers", json_integer(stats->writers)},
        {"writers_waiting", json_integer(stats->writers_waiting)},
        {"writers_max", json_integer(stats->writers_max)},
        {"writers_died", json_integer(stats->writers_died)},
        {"stale_updates", json_integer(stats->stale_updates)},
        {"weights_version", json_integer(stats->weights_version)},
        {"bytes_per_step", json_real(bytes_per_step(stats))},
        {"fields", fields},
    };
    return with_episodes(report_object(entries, COUNT_OF(entries)), stats);
}

static void print_field(const pxr_field *field, const pxr_field_stats *stats)
{
    long_text shape = {""};
    for (uint32_t axis = 0; axis < field->rank; axis++)
        shape = format_text("%s%s%" PRIu64, shape.text, axis ? ", " : "", field->shape[axis]);
    long_text stack = format_text(", %u frames on the %s axis", field->frame_stack,
                                  field->stack_axis ? "last" : "first");
    console_line("%-12s %s: %s (%s)%s%s%s", pxr_role_name(field->role), field->name,
                 pxr_dtype_name(field->dtype), shape.text,
                 field->image == PXR_IMAGE_YES ? ", image" : "",
                 field->frame_stack > 1 ? stack.text : "", field->is_mutable ? ", mutable" : "");
    long_text storage = storage_text(field, stats);
    if (*storage.text)
        console_line("%-12s %s", "", storage.text);
}

static void print_ring(const subject *seen, const figures *found)
{
    const pxr_ring_stats *stats = &found->stats;
    pxr_ring *ring = seen->ring;
    bool is_saved = *seen->file.text;
    const char *path = is_saved ? NULL : pxr_ring_path(ring);
    if (is_saved)
        console_line("snapshot     %s", seen->file.text);
    else
        console_line("name         %s", pxr_ring_name(ring));
    console_line("mode         %s%s%s", pxr_mode_name(stats->mode), stats->keep ? ", kept" : "",
                 stats->shut_down ? ", shut down" : "");
    if (!is_saved)
        console_line("backing      %s%s%s", pxr_backing_name(stats->backing), path ? " " : "",
                     path ? path : "");
    if (stats->codec == PXR_CODEC_ZSTD)
        console_line("codec        zstd, level %d", stats->level);
    else
        console_line("codec        %s", pxr_codec_name(stats->codec));
    console_line("steps        %s held of at most %s%s", count_text((double)stats->steps).text,
                 count_text((double)stats->capacity).text,
                 stats->memory_limited ? ", but memory ran out first" : "");
    console_line("so far       %s written, %s episodes, %s delivered",
                 count_text((double)stats->written).text, count_text((double)stats->episodes).text,
                 count_text((double)stats->delivered).text);
    console_line("memory       %s used of %s, %s %s, %s bytes a step",
                 size_text(stats->bytes_used).text, size_text(stats->bytes_limit).text,
                 size_text(stats->bytes_reserved).text, is_saved ? "on disk" : "reserved",
                 count_text(bytes_per_step(stats)).text);
    console_line("blocks       %s of %s", count_text((double)stats->blocks).text,
                 size_text(stats->block_bytes).text);
    if (!is_saved)
        console_line("writers      %u open of at most %u, %u waiting, %" PRIu64 " died",
                     stats->writers, stats->writers_max, stats->writers_waiting,
                     stats->writers_died);
    if (stats->replay_ratio > 0)
        console_line("replay ratio %g", stats->replay_ratio);
    if (stats->weights_version)
        console_line("weights      version %" PRIu64, stats->weights_version);
    pxr_field field = PXR_FIELD_INIT;
    for (uint32_t i = 0; pxr_schema_field(found->schema, i, &field, NULL) == 0; i++)
        print_field(&field, &found->fields[i]);
}

static void measure_ring(pxr_ring *ring, figures *found)
{
    found->schema = pxr_ring_schema(ring);
    found->stats = take_reading(ring).stats;
    for (uint32_t i = 0; i < pxr_schema_count(found->schema); i++)
        pxr_ring_get_field_stats(ring, i, &found->fields[i], NULL);
}

int command_info(const options *given)
{
    subject seen;
    pxr_transfer *snapshot = NULL;
    pxr_error error;
    figures found = {0};
    if (subject_inspect(given->name, &seen, &snapshot, &error)) {
        pxr_transfer_end(snapshot);
        return console_fail(&error);
    }
    if (snapshot)
        found.schema = pxr_inspect_result(snapshot, &found.stats, found.fields);
    else
        measure_ring(seen.ring, &found);
    if (given->json)
        report_print(ring_to_json(&seen, &found));
    else
        print_ring(&seen, &found);
    pxr_transfer_end(snapshot);
    pxr_ring_close(seen.ring);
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
