#include "shm/region/agreement.h"

#include "lib/codec/codec.h"
#include "lib/codec/loss.h"
#include "lib/error.h"

#include <stdio.h>

#define REMEDY                                                                                     \
    " Give every process the ring's settings, or use another ring. To change them, save the ring " \
    "and load it with others."

static int refuse(const pxr_ring *ring, const char *option, const char *has, const char *wants,
                  pxr_error *error)
{
    return fail(error, -EINVAL, "ring \"%s\" has %s=%s, and this process asked for %s." REMEDY,
                ring->name, option, has, wants);
}

/* Valid to the end of the enclosing block. */
#define NUMBER_TEXT(number) number_text((double)(number), (char[32]){0})

static const char *number_text(double number, char text[32])
{
    snprintf(text, 32, "%.15g", number);
    return text;
}

static const char *limit_text(double limit, char text[32])
{
    return limit > 0 ? number_text(limit, text) : "None";
}

static int check_limit(const pxr_ring *ring, const char *option, double has, double wants,
                       pxr_error *error)
{
    return wants == 0 || wants == has
               ? 0
               : refuse(ring, option, limit_text(has, (char[32]){0}), NUMBER_TEXT(wants), error);
}

static const char *loss_text(loss kind, uint32_t setting, char text[32])
{
    return kind == LOSS_QUALITY ? limit_text(setting, text) : number_text(setting, text);
}

/* Some images may be more exact than asked, as when only one process knows which are masks. */
static int check_loss(const pxr_ring *ring, const pxr_schema *schema, loss kind, uint32_t asked,
                      pxr_error *error)
{
    uint32_t most_had = 0;
    uint32_t most_wanted = 0;
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field *stored = &ring->schema->fields.items[i];
        uint32_t has = LOSS_IN(&stored->spec, kind);
        uint32_t wants = field_setting(&schema->fields.items[i], kind, asked);
        if (kind == LOSS_QUALITY ? has && has != wants : has > wants)
            return fail(error, -EINVAL,
                        "ring \"%s\" stores \"%s\" with %s=%u, and this process asked for "
                        "%s." REMEDY,
                        ring->name, stored->spec.name, loss_name(kind), has,
                        loss_text(kind, wants, (char[32]){0}));
        most_had = (uint32_t)max_u64(most_had, has);
        most_wanted = (uint32_t)max_u64(most_wanted, wants);
    }
    return most_had == most_wanted
               ? 0
               : refuse(ring, loss_name(kind), loss_text(kind, most_had, (char[32]){0}),
                        loss_text(kind, most_wanted, (char[32]){0}), error);
}

/* The default leaves the choice open. */
static int check_codecs(const pxr_ring *ring, const pxr_schema *schema, uint32_t asked,
                        pxr_error *error)
{
    for (size_t i = 0; i < schema->fields.count; i++) {
        const field_spec *stored = &ring->schema->fields.items[i].spec;
        uint32_t wants = codec_settled(&schema->fields.items[i], asked);
        if (stored->has_codec && wants != CODEC_DEFAULT && wants != stored->codec)
            return refuse(ring, "codec", pxr_codec_name(stored->codec), pxr_codec_name(wants),
                          error);
    }
    return 0;
}

int ring_check_agrees(const pxr_ring *ring, const pxr_schema *schema,
                      const pxr_ring_options *options, pxr_error *error)
{
    const region_config *config = &ring->config;
    int status = schema_check_same(ring->schema, schema, ring->name, error);
    if (!status && config->mode != options->mode)
        status = fail(error, -EINVAL,
                      "ring \"%s\" is in %s mode, and this process asked for the other. Give every "
                      "process the same mode=.",
                      ring->name, pxr_mode_name(config->mode));
    for (loss kind = 0; !status && kind < LOSSES; kind++)
        status = check_loss(ring, schema, kind, LOSS_IN(options, kind), error);
    if (!status)
        status = check_codecs(ring, schema, options->codec, error);
    if (!status && options->level != CODEC_DEFAULT_LEVEL && options->level != config->level)
        status =
            refuse(ring, "level", NUMBER_TEXT(config->level), NUMBER_TEXT(options->level), error);
    if (!status)
        status = check_limit(ring, "capacity", (double)config->capacity, (double)options->capacity,
                             error);
    if (!status)
        status = check_limit(ring, "memory", config->reserved_at_once ? (double)config->memory : 0,
                             (double)options->memory, error);
    /* A job that has changed its ratio restarts with the one that it began with. */
    if (!status && !config->ratio_was_set && !peek(&ring->state->ratio_set))
        status =
            check_limit(ring, "replay_ratio", config->replay_ratio, options->replay_ratio, error);
    return status;
}
