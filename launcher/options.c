#include "options.h"

#include "text.h"

#include <errno.h>
#include <string.h>

#define MAX_SHEET_FRAMES 1024

typedef enum flag_id {
    FLAG_WORKERS,
    FLAG_WORKER_LIST,
    FLAG_ENV,
    FLAG_MEMORY,
    FLAG_CAPACITY,
    FLAG_CODEC,
    FLAG_DEVICE,
    FLAG_FEED,
    FLAG_BATCH_SIZE,
    FLAG_SECONDS,
    FLAG_GRACE,
    FLAG_NAME,
    FLAG_LEARNER,
    FLAG_FILE,
    FLAG_FIELD,
    FLAG_COUNT,
    FLAG_FORCE,
    FLAG_JSON,
    FLAG_HELP,
} flag_id;

typedef struct flag {
    flag_id id;
    unsigned commands;
    char letter;
    const char *name;
    const char *value; /* what help calls it, or NULL for a switch */
    const char *help;
} flag;

#define IN(command) (1U << COMMAND_##command)
#define IN_JOBS (IN(RUN) | IN(BENCH))

static const flag flags[] = {
    {FLAG_WORKERS, IN(RUN), 'n', "workers", "N", "collectors to start (2)"},
    {FLAG_WORKER_LIST, IN(BENCH), 'n', "workers", "LIST",
     "worker counts (1,2,4,8,16,32,64; to 8 with --env)"},
    {FLAG_ENV, IN_JOBS, 0, "env", "GYM_ID", "play this Gymnasium environment at random"},
    {FLAG_MEMORY, IN_JOBS, 0, "memory", "SIZE", "size of the ring, such as 2GiB (512MiB)"},
    {FLAG_CAPACITY, IN_JOBS, 0, "capacity", "STEPS", "hold this many steps, such as 1e6"},
    {FLAG_CODEC, IN_JOBS, 0, "codec", "CODEC", "delta, raw or zstd (delta)"},
    {FLAG_DEVICE, IN_JOBS, 0, "device", "DEVICE", "built-in learner: auto, cpu or cuda:N (auto)"},
    {FLAG_FEED, IN_JOBS, 0, "feed", "FEED", "built-in learner: uring, map, pread or auto (uring)"},
    {FLAG_BATCH_SIZE, IN_JOBS, 0, "batch-size", "B", "built-in learner: steps per batch (256)"},
    {FLAG_SECONDS, IN(RUN), 0, "seconds", "T", "stop after this long, such as 30 or 2h"},
    {FLAG_SECONDS, IN(BENCH), 0, "seconds", "T", "measure each count for this long (2)"},
    {FLAG_SECONDS, IN(TOP), 0, "seconds", "T", "watch for this long"},
    {FLAG_GRACE, IN(RUN), 0, "grace", "T",
     "wait before SIGTERM, and again before SIGKILL (learner 30, collectors 2)"},
    {FLAG_NAME, IN(RUN) | IN(LOAD), 0, "name", "NAME", "name of the ring"},
    {FLAG_LEARNER, IN(RUN), 0, "learner", "'CMD'", "run this shell command as the learner"},
    {FLAG_FILE, IN(BENCH), 0, "plot", "FILE.svg", "draw the result"},
    {FLAG_FILE, IN(PEEK), 'o', "output", "FILE.png", "where to write the sheet: PNG, JPEG or BMP"},
    {FLAG_FIELD, IN(PEEK), 0, "field", "FIELD", "the image to show (the first)"},
    {FLAG_COUNT, IN(PEEK), 0, "count", "N", "frames to show (32)"},
    {FLAG_FORCE, IN(RM), 'f', "force", NULL, "remove it even if it is in use"},
    {FLAG_JSON, IN_JOBS | IN(LS) | IN(INFO) | IN(TOP) | IN(DOCTOR), 0, "json", NULL,
     "print JSON, and nothing else, on standard output"},
    {FLAG_HELP, ~0U, 'h', "help", NULL, "show this help"},
};

static const struct {
    const char *name;
    const char *usage;
    const char *summary;
    const char *examples;
    bool takes_name;
    bool takes_file;
} commands[] = {
    [COMMAND_RUN] = {"run", " [options] [-- COLLECTOR CMD...]",
                     "Start collectors and a learner, and supervise them",
                     .examples =
                         "  pixring run -n 4 --seconds 10\n"
                         "  pixring run -n 8 --env ALE/Pong-v5 --memory 2GiB\n"
                         "  pixring run -n 8 --learner 'python train.py' -- python collect.py\n"},
    [COMMAND_BENCH] = {"bench", " [options]", "Measure throughput for each number of collectors",
                       .examples = "  pixring bench --workers 1,2,4,8 --plot scaling.svg\n"},
    [COMMAND_LS] = {"ls", " [--json]", .summary = "List this user's rings"},
    [COMMAND_INFO] = {"info", " NAME [--json]", "Show a ring's settings, counters and fields",
                      .takes_name = true},
    [COMMAND_TOP] = {"top", " NAME [options]", "Watch each collector, and find the bottleneck",
                     .takes_name = true},
    [COMMAND_PEEK] = {"peek", " NAME -o FILE.png [options]", "Draw stored frames on one sheet",
                      .takes_name = true},
    [COMMAND_SAVE] = {"save", " NAME FILE", "Write a snapshot while the ring is in use",
                      .takes_name = true, .takes_file = true},
    [COMMAND_LOAD] = {"load", " FILE [--name NAME]", "Restore a snapshot as a kept ring",
                      .takes_file = true},
    [COMMAND_RM] = {"rm", " NAME [--force]", "Remove a ring", .takes_name = true},
    [COMMAND_DOCTOR] = {"doctor", " [--json]",
                        .summary = "Check shared memory, io_uring, memlock and CUDA"},
};

void options_print_help(FILE *file, command_id command)
{
    if (command == COMMAND_NONE) {
        fputs("pixring moves RL experience from collectors to a learner, in fixed memory.\n\n"
              "Usage: pixring COMMAND [options]\n\nCommands:\n",
              file);
        for (size_t i = 0; i < COUNT_OF(commands); i++)
            fprintf(file, "  %-8s%s\n", commands[i].name, commands[i].summary);
        fputs(
            "\nStart with `pixring run --seconds 5`, which plays a built-in game.\n"
            "`pixring COMMAND --help` lists its options. `pixring --version` gives the version.\n",
            file);
        return;
    }
    fprintf(file, "%s.\n\nUsage: pixring %s%s\n\nOptions:\n", commands[command].summary,
            commands[command].name, commands[command].usage);
    for (const flag *f = flags; f < flags + COUNT_OF(flags); f++) {
        if (!(f->commands & 1U << command))
            continue;
        char spelling[32];
        snprintf(spelling, sizeof spelling, "--%s %s", f->name, f->value ? f->value : "");
        if (f->letter)
            fprintf(file, "  -%c, %-19s%s\n", f->letter, spelling, f->help);
        else
            fprintf(file, "      %-19s%s\n", spelling, f->help);
    }
    if (commands[command].examples)
        fprintf(file, "\nExamples:\n%s", commands[command].examples);
}

static int parse_memory(const char *text, uint64_t *bytes, pxr_error *error)
{
    int code = pxr_parse_size(text, bytes, error);
    if (code == 0 && (*bytes == 0 || *bytes > PXR_MAX_MEMORY))
        return set_error(error, -EINVAL, "%s is out of range. Give a size above 0 and up to %s.",
                         size_text(*bytes).text, size_text(PXR_MAX_MEMORY).text);
    return code;
}

static int take_text(const char *text, const char **out, pxr_error *error)
{
    *out = text;
    return *text ? 0 : set_error(error, -EINVAL, "it is empty. Give a value, or leave it out.");
}

static int apply(flag_id id, const char *value, options *out, pxr_error *error)
{
    uint64_t workers = 0;
    int code = 0;
    out->learner_flags_given |= id == FLAG_DEVICE || id == FLAG_FEED || id == FLAG_BATCH_SIZE;
    switch (id) {
    case FLAG_WORKERS:
        code = parse_bounded(value, PXR_MAX_STREAMS, &workers, error);
        out->workers = (count_list){1, {(uint32_t)workers}};
        return code;
    case FLAG_WORKER_LIST:
        return parse_count_list(value, PXR_MAX_STREAMS, &out->workers, error);
    case FLAG_ENV:
        return take_text(value, &out->env, error);
    case FLAG_MEMORY:
        return parse_memory(value, &out->memory, error);
    case FLAG_CAPACITY:
        return parse_bounded(value, PXR_MAX_CAPACITY, &out->capacity, error);
    case FLAG_CODEC:
        out->codec_given = true;
        return parse_choice(value, codec_names, &out->codec, error);
    case FLAG_DEVICE:
        return parse_device(value, &out->device, error);
    case FLAG_FEED:
        return parse_choice(value, feed_names, &out->feed, error);
    case FLAG_BATCH_SIZE:
        return parse_bounded(value, PXR_MAX_BATCH, &out->batch_size, error);
    case FLAG_SECONDS:
        return parse_seconds(value, &out->seconds, error);
    case FLAG_GRACE:
        code = parse_seconds(value, &out->learner_grace, error);
        out->collector_grace = out->learner_grace;
        return code;
    case FLAG_NAME:
        return take_text(value, &out->name, error);
    case FLAG_LEARNER:
        return take_text(value, &out->learner, error);
    case FLAG_FILE:
        return take_text(value, &out->file, error);
    case FLAG_FIELD:
        return take_text(value, &out->field, error);
    case FLAG_COUNT:
        return parse_bounded(value, MAX_SHEET_FRAMES, &out->count, error);
    case FLAG_FORCE:
        out->force = true;
        break;
    case FLAG_JSON:
        out->json = true;
        break;
    case FLAG_HELP:
        out->help = true;
        break;
    }
    return 0;
}

/* The flag that `word` names. `value` gets what is attached to it, as in -n4 or --name=x. */
static const flag *find_flag(command_id command, const char *word, const char **value)
{
    for (const flag *f = flags; f < flags + COUNT_OF(flags); f++) {
        size_t length = strlen(f->name);
        bool is_long = word[1] == '-' && strcspn(word + 2, "=") == length &&
                       strncmp(word + 2, f->name, length) == 0;
        if (!(f->commands & 1U << command) || !(is_long || word[1] == f->letter))
            continue;
        const char *rest = word + 2 + (is_long ? length : 0);
        *value = *rest ? rest + (*rest == '=') : NULL;
        return f;
    }
    return NULL;
}

/* The shell splits `2 GiB` and `1, 2, 4`. Returns how many words at `more` were put back. */
static int rejoin(flag_id id, const char *value, char *const *more, char *joined, size_t room)
{
    if (id != FLAG_MEMORY && id != FLAG_WORKER_LIST)
        return 0;
    size_t used = (size_t)snprintf(joined, room, "%s", value);
    int taken = 0;
    for (; more[taken] && more[taken][0] != '-' && used + strlen(more[taken]) + 1 < room; taken++)
        used += (size_t)snprintf(joined + used, room - used, " %s", more[taken]);
    uint64_t bytes = 0;
    return id == FLAG_MEMORY && pxr_parse_size(joined, &bytes, NULL) ? 0 : taken;
}

/* Returns how many words the flag at words[0] took, or -EINVAL. */
static int parse_flag(char *const *words, options *out, pxr_error *error)
{
    const char *command = commands[out->command].name;
    const char *value = NULL;
    const flag *f = find_flag(out->command, words[0], &value);
    if (!f)
        return set_error(error, -EINVAL,
                         "`pixring %s` has no option %.64s. See `pixring %s --help`.", command,
                         words[0], command);
    if (value && !f->value)
        return set_error(error, -EINVAL, "--%s takes no value. Write it alone.", f->name);
    int taken = 1;
    if (!value && f->value) {
        value = words[taken++];
        if (!value || strncmp(value, "--", 2) == 0)
            return set_error(error, -EINVAL, "--%s needs a value. Write --%s %s.", f->name, f->name,
                             f->value);
    }
    char joined[1024];
    int more = value ? rejoin(f->id, value, words + taken, joined, sizeof joined) : 0;
    pxr_error cause;
    if (apply(f->id, more ? joined : value ? value : "", out, &cause))
        return set_error(error, -EINVAL, "--%s: %.900s", f->name, cause.message);
    return taken + more;
}

static int take_operand(const char *word, options *out, pxr_error *error)
{
    if (commands[out->command].takes_name && !out->name)
        out->name = word;
    else if (commands[out->command].takes_file && !out->file)
        out->file = word;
    else
        return set_error(error, -EINVAL, "unexpected \"%.64s\".%s Usage: pixring %s%s", word,
                         out->command == COMMAND_RUN ? " Put -- before a collector's command." : "",
                         commands[out->command].name, commands[out->command].usage);
    return 0;
}

static int check_complete(const options *given, pxr_error *error)
{
    const char *missing = NULL;
    if (commands[given->command].takes_name && !given->name)
        missing = "the ring's name, which `pixring ls` shows,";
    else if ((commands[given->command].takes_file || given->command == COMMAND_PEEK) &&
             !given->file)
        missing = "the file";
    else if (given->collector && !given->collector[0])
        missing = "the command after --";
    if (missing)
        return set_error(error, -EINVAL, "%s is missing. Usage: pixring %s%s", missing,
                         commands[given->command].name, commands[given->command].usage);
    if (given->collector && given->env)
        return set_error(error, -EINVAL,
                         "--env and a command after -- both say what to collect. Give one.");
    return 0;
}

static int parse_command(const char *word, options *out, pxr_error *error)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i].name) == 0) {
            out->command = (command_id)i;
            return 0;
        }
    }
    return set_error(error, -EINVAL, "\"%.64s\" is not a command. `pixring --help` lists them.",
                     word);
}

int options_parse(int argc, char *const *argv, options *out, pxr_error *error)
{
    *out = (options){.command = COMMAND_NONE,
                     .feed = PXR_FEED_URING,
                     .device = DEVICE_AUTO,
                     .collector_grace = 2,
                     .learner_grace = 30};
    if (argc < 2)
        return 0;
    const char *first = argv[1];
    out->version = !strcmp(first, "--version") || !strcmp(first, "-V") || !strcmp(first, "version");
    out->help = !strcmp(first, "--help") || !strcmp(first, "-h") || !strcmp(first, "help");
    if (out->version || out->help)
        return out->help && argc > 2 ? parse_command(argv[2], out, error) : 0;
    if (parse_command(first, out, error))
        return -EINVAL;

    bool flags_ended = false;
    for (int i = 2; i < argc && !out->help && !out->collector;) {
        int taken = 1;
        if (flags_ended || argv[i][0] != '-' || !argv[i][1])
            taken = take_operand(argv[i], out, error) ? -EINVAL : 1;
        else if (strcmp(argv[i], "--") != 0)
            taken = parse_flag(argv + i, out, error);
        else if (out->command == COMMAND_RUN)
            out->collector = argv + i + 1;
        else
            flags_ended = true;
        if (taken < 0)
            return taken;
        i += taken;
    }
    return out->help ? 0 : check_complete(out, error);
}
