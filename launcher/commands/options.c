#include "launcher/commands/options.h"

#include "launcher/base/text.h"

#include <errno.h>
#include <string.h>

#define MAX_WORKERS 4096
#define MAX_SHEET_FRAMES 1024

/* What a flag's value is read as, and so the type of its member of `options`. */
typedef enum value_type {
    SWITCH,  /* bool */
    TEXT,    /* const char * */
    COUNT,   /* uint64_t */
    BOUND,   /* uint64_t, which may be 0 */
    SIZE,    /* uint64_t */
    SECONDS, /* double */
    LIST,    /* count_list */
    CODEC,   /* uint32_t */
    FEED,    /* uint32_t */
    DEVICE,  /* int32_t */
} value_type;

typedef struct flag {
    unsigned commands;
    char letter;
    const char *name;
    const char *value; /* what help calls it */
    value_type type;
    size_t member;
    uint64_t most; /* of a count, a size or a list's items */
    const char *help;
} flag;

#define IN(command) (1U << COMMAND_##command)
#define IN_SESSIONS (IN(RUN) | IN(BENCH))
#define AT(member) offsetof(options, member)

static const flag flags[] = {
    {IN(RUN), 'n', "workers", "N", COUNT, AT(collectors), MAX_WORKERS, "collectors to start (2)"},
    {IN(BENCH), 'n', "workers", "LIST", LIST, AT(counts), MAX_WORKERS,
     "worker counts (1,2,4,8; to 64 for the built-in game)"},
    {IN_SESSIONS, 0, "env", "GYM_ID", TEXT, AT(plan.env), 0, "play this Gymnasium environment"},
    {IN_SESSIONS, 0, "envs", "N", COUNT, AT(plan.envs), PXR_MAX_STREAMS,
     "environments for each collector (1)"},
    {IN_SESSIONS, 0, "policy", "", SWITCH, AT(plan.policy), 0,
     "collectors ask the learner for every action"},
    {IN_SESSIONS, 0, "memory", "SIZE", SIZE, AT(plan.memory), PXR_MAX_MEMORY,
     "size of the ring, such as 2GiB (512MiB)"},
    {IN_SESSIONS, 0, "capacity", "STEPS", COUNT, AT(plan.capacity), PXR_MAX_CAPACITY,
     "hold this many steps, such as 1e6"},
    {IN_SESSIONS, 0, "codec", "CODEC", CODEC, AT(plan.codec), 0,
     "auto, delta, packed, raw or zstd (auto)"},
    {IN_SESSIONS, 0, "max-error", "N", BOUND, AT(plan.max_error), UINT16_MAX,
     "how far a stored pixel may be off, to save memory (0)"},
    {IN_SESSIONS, 0, "quality", "N", COUNT, AT(plan.quality), PXR_MAX_QUALITY,
     "store images with loss, as JPEG does, from 1 to 100 (exact)"},
    {IN_SESSIONS, 0, "device", "DEVICE", DEVICE, AT(plan.device.number), 0,
     "built-in learner: auto, cpu or cuda:N (auto)"},
    {IN_SESSIONS, 0, "feed", "FEED", FEED, AT(plan.feed), 0,
     "built-in learner: uring, map, pread or auto (uring)"},
    {IN_SESSIONS, 0, "batch-size", "B", COUNT, AT(plan.batch_size), PXR_MAX_BATCH,
     "built-in learner: steps per batch (256)"},
    {IN(RUN), 0, "seconds", "T", SECONDS, AT(plan.seconds), 0,
     "stop after this long, such as 30, 2h or 01:30:00"},
    {IN(BENCH), 0, "seconds", "T", SECONDS, AT(plan.seconds), 0,
     "measure each count for this long (2)"},
    {IN(BENCH), 0, "repeats", "N", COUNT, AT(repeats), MAX_REPEATS,
     "go through the counts this many times (3)"},
    {IN(TOP), 0, "seconds", "T", SECONDS, AT(seconds), 0, "watch for this long"},
    {IN(RUN), 0, "grace", "T", SECONDS, AT(plan.grace), 0,
     "wait before SIGTERM, and again before SIGKILL (learner 30, collectors 2)"},
    {IN(RUN), 0, "checkpoint", "FILE", TEXT, AT(plan.checkpoint), 0,
     "resume from this snapshot, and save it at any end"},
    {IN(RUN), 0, "every", "T", SECONDS, AT(plan.every), 0,
     "also save the checkpoint this often, such as 10m"},
    {IN(RUN), 0, "name", "NAME", TEXT, AT(plan.name), 0, "name of the ring"},
    {IN(LOAD), 0, "name", "NAME", TEXT, AT(name), 0, "name of the ring"},
    {IN_SESSIONS, 0, "learner", "'CMD'", TEXT, AT(plan.learner), 0,
     "run this shell command as the learner"},
    {IN(BENCH), 0, "plot", "FILE.svg", TEXT, AT(file), 0, "draw the result"},
    {IN(PEEK), 'o', "output", "FILE.png", TEXT, AT(file), 0,
     "where to write the sheet: PNG, JPEG or BMP"},
    {IN(PEEK), 0, "field", "FIELD", TEXT, AT(field), 0,
     "the image to show (the first), or text to print"},
    {IN(PEEK), 0, "count", "N", COUNT, AT(count), MAX_SHEET_FRAMES, "frames to show (32)"},
    {IN(BENCH) | IN(PEEK) | IN(SAVE), 'f', "force", "", SWITCH, AT(force), 0,
     "replace a file of another kind"},
    {IN(RM), 'f', "force", "", SWITCH, AT(force), 0, "remove it even if it is in use"},
    {IN_SESSIONS | IN(LS) | IN(INFO) | IN(TOP) | IN(DOCTOR), 0, "json", "", SWITCH, AT(json), 0,
     "print JSON, and nothing else, on standard output"},
    {~0U, 'h', "help", "", SWITCH, AT(help), 0, "show this help"},
};

static const char run_notes[] =
    "T may be 10, 1.5, 500ms, 5m, 2 hours, 1h30m, 1d, 01:30:00 or 2-12:00:00.\n"
    "SIZE may be 2GiB or 2g (powers of 1024), 500MB (powers of 1000) or 1e9.\n"
    "\n"
    "Keys of the JSON:\n"
    "  What ran: workers, envs, policy, source, name, codec, max_error, quality, cpus\n"
    "  Measured once the collectors write: seconds, steps_per_s, samples_per_s\n"
    "  Totals, with start-up: written, delivered, episodes, restarts, checkpoints\n"
    "  Means over the last 100 episodes, or null: episode_return, episode_length\n"
    "  The ring at the end, with all overheads: steps, bytes_used, bytes_limit,\n"
    "    bytes_per_step\n"
    "  What the built-in learner used, or null: feed, device, expand, batch_size,\n"
    "    staged_bytes_per_sample\n"
    "  Also fallbacks, a list of messages, and exit_status\n";

static const char bench_notes[] =
    "The JSON is a list with the object of `pixring run` for each count's median\n"
    "round. It adds repeats, the rates of every round, and slow_worker, as in `top`.\n";

static const char ls_notes[] =
    "States:\n"
    "  in use   a process has it open\n"
    "  kept     it, or its file, outlives its users\n"
    "  stale    its users died, and the next ring that is created reclaims it\n"
    "  newer    a later pixring made it\n"
    "  damaged or unreadable\n";

static const char info_notes[] =
    "In the JSON, a snapshot has the backing \"snapshot\", its path, no name, and its\n"
    "file's size as bytes_reserved. Put -- before a name that starts with a dash.\n";

static const char top_notes[] =
    "A terminal is refreshed each second. Anything else gets one view, or one a\n"
    "second for --seconds. The return sums the rewards as they were written.\n"
    "\n"
    "Columns:\n"
    "  state    writing, waiting (for the learner), idle, starting or stopped\n"
    "  lag      steps that other streams have written since this one's last\n"
    "  weights  how many published versions its last step was behind\n"
    "  wait     share of the time spent waiting for room, the ratio or a reply\n"
    "\n"
    "Keys of the JSON, which has one object for each view:\n"
    "  name, steps, bytes_used, bytes_limit, encodings, steps_per_s, samples_per_s,\n"
    "  episode_return, episode_length, learner_wait, bottleneck\n"
    "  collectors, each with stream, pid, state, steps, steps_per_s, lag,\n"
    "    weights_lag and wait\n"
    "  slow_worker, which is null or has pid, rank, steps_per_s, usual_steps_per_s\n";

static const char peek_notes[] =
    "A tile is the newest frame of a stack. Three channels are drawn as RGB, and of\n"
    "any other number the last, in grey. Types other than uint8 are stretched from\n"
    "their least value to their greatest. Text is cut at 1,000 bytes a step.\n";

static const char doctor_notes[] = "The JSON maps each check to its status, detail and remedy.\n";

static const struct {
    const char *name;
    const char *usage;
    const char *summary;
    const char *notes;
    const char *examples;
    bool takes_name;
    bool takes_file;
    bool in_python;
} commands[] = {
    [COMMAND_RUN] = {"run", " [options] [-- COLLECTOR CMD...]",
                     "Start collectors and a learner, and supervise them", .notes = run_notes,
                     .examples =
                         "  pixring run -n 4 --seconds 10\n"
                         "  pixring run -n 8 --env ALE/Pong-v5 --memory 2GiB\n"
                         "  pixring run --envs 8 --checkpoint run.pixring --every 10m\n"
                         "  pixring run -n 8 --learner 'python train.py' -- python collect.py\n"},
    [COMMAND_BENCH] = {"bench", " [options] [-- COLLECTOR CMD...]",
                       "Measure throughput for each number of collectors", .notes = bench_notes,
                       .examples =
                           "  pixring bench --workers 1,2,4,8 --plot scaling.svg\n"
                           "  pixring bench --learner 'python train.py' -- python collect.py\n"},
    [COMMAND_LS] = {"ls", " [--json]", .summary = "List this user's rings", .notes = ls_notes},
    [COMMAND_INFO] = {"info", " NAME_OR_FILE [--json]",
                      "Show the settings, counters and fields of a ring or a snapshot",
                      .notes = info_notes, .takes_name = true},
    [COMMAND_TOP] = {"top", " NAME [options]", "Watch each collector, and find the bottleneck",
                     .notes = top_notes, .takes_name = true},
    [COMMAND_PEEK] = {"peek", " NAME_OR_FILE -o FILE.png [options]",
                      "Draw stored frames on one sheet, or print text", .notes = peek_notes,
                      .takes_name = true},
    [COMMAND_SAVE] = {"save", " NAME FILE [--force]", "Write a snapshot while the ring is in use",
                      .takes_name = true, .takes_file = true},
    [COMMAND_LOAD] = {"load", " FILE [--name NAME]", "Restore a snapshot as a kept ring",
                      .takes_file = true},
    [COMMAND_IMPORT] = {"import", "", "Make a snapshot from a Minari or LeRobot dataset",
                        .in_python = true},
    [COMMAND_EXPORT] = {"export", "", "Write a ring or a snapshot as a Minari dataset or a video",
                        .in_python = true},
    [COMMAND_RM] = {"rm", " NAME [--force]", "Remove a ring", .takes_name = true},
    [COMMAND_DOCTOR] = {"doctor", " [--json]",
                        .summary = "Check shared memory, io_uring, memlock and CUDA",
                        .notes = doctor_notes},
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
        fprintf(file, "  %3s %-19s%s\n", f->letter ? format_text("-%c,", f->letter).text : "",
                format_text("--%s %s", f->name, f->value).text, f->help);
    }
    if (commands[command].notes)
        fprintf(file, "\n%s", commands[command].notes);
    if (commands[command].examples)
        fprintf(file, "\nExamples:\n%s", commands[command].examples);
}

static int apply(const flag *f, const char *text, options *out, pxr_error *error)
{
    void *member = (char *)out + f->member;
    out->plan.has_codec |= f->type == CODEC;
    out->plan.has_max_error |= f->type == BOUND;
    out->learner_flags_given |=
        f->type == DEVICE || f->type == FEED || f->member == AT(plan.batch_size);
    switch (f->type) {
    case SWITCH:
        *(bool *)member = true;
        return 0;
    case TEXT:
        *(const char **)member = text;
        return *text ? 0 : set_error(error, -EINVAL, "it is empty. Give a value, or leave it out.");
    case COUNT:
        return parse_bounded(text, f->most, member, error);
    case BOUND:
        return parse_from(text, 0, f->most, member, error);
    case SIZE:
        return parse_size(text, f->most, member, error);
    case SECONDS:
        return parse_seconds(text, member, error);
    case LIST:
        return parse_count_list(text, (uint32_t)f->most, member, error);
    case CODEC:
    case FEED:
        return parse_choice(text, f->type == CODEC ? pxr_codec_name : pxr_feed_name, member, error);
    default:
        return parse_device(text, member, error);
    }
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

/* The shell splits `2 GiB`, `5 min` and `1, 2, 4`. Returns how many words at `more` were put back.
 */
static int rejoin(value_type type, const char *value, char *const *more, long_text *joined)
{
    if (type != SIZE && type != LIST && type != SECONDS)
        return 0;
    *joined = format_text("%s", value);
    int taken = 0;
    for (; more[taken] && more[taken][0] != '-'; taken++)
        *joined = format_text("%s %s", joined->text, more[taken]);
    bool was_cut = strlen(joined->text) + 1 == sizeof joined->text;
    bool is_no_value =
        (type == SIZE && pxr_parse_size(joined->text, &(uint64_t){0}, NULL)) ||
        (type == SECONDS && parse_seconds(joined->text, &(double){0}, &(pxr_error){0}));
    return was_cut || is_no_value ? 0 : taken;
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
    if (value && f->type == SWITCH)
        return set_error(error, -EINVAL, "--%s takes no value. Write it alone.", f->name);
    int taken = 1;
    if (!value && f->type != SWITCH) {
        value = words[taken++];
        if (!value || strncmp(value, "--", 2) == 0)
            return set_error(error, -EINVAL, "--%s needs a value. Write --%s %s.", f->name, f->name,
                             f->value);
    }
    long_text joined;
    /* The next word may be the ring's name, as in `top --seconds 5 d`. */
    bool awaits_name = commands[out->command].takes_name && !out->name;
    int more = value && !awaits_name ? rejoin(f->type, value, words + taken, &joined) : 0;
    pxr_error cause;
    if (apply(f, more ? joined.text : value ? value : "", out, &cause))
        return set_error(error, -EINVAL, "--%s: %.900s", f->name, cause.message);
    return taken + more;
}

static bool runs_sessions(command_id command)
{
    return IN_SESSIONS & 1U << command;
}

static int take_operand(const char *word, options *out, pxr_error *error)
{
    if (commands[out->command].takes_name && !out->name)
        out->name = word;
    else if (commands[out->command].takes_file && !out->file)
        out->file = word;
    else
        return set_error(error, -EINVAL, "unexpected \"%.64s\".%s Usage: pixring %s%s", word,
                         runs_sessions(out->command) ? " Put -- before a collector's command." : "",
                         commands[out->command].name, commands[out->command].usage);
    return 0;
}

static int check_streams(const options *given, pxr_error *error)
{
    uint64_t workers = given->command == COMMAND_RUN ? given->collectors : 0;
    for (uint32_t i = 0; i < given->counts.length; i++)
        workers = given->counts.items[i] > workers ? given->counts.items[i] : workers;
    if (workers * given->plan.envs <= PXR_MAX_STREAMS)
        return 0;
    return set_error(error, -EINVAL,
                     "--workers times --envs is past a ring's limit of %d. Lower one of them.",
                     PXR_MAX_STREAMS);
}

static int check_complete(const options *given, pxr_error *error)
{
    const char *missing = NULL;
    if (commands[given->command].takes_name && !given->name)
        missing = "the ring's name, which `pixring ls` shows,";
    else if ((commands[given->command].takes_file ||
              (given->command == COMMAND_PEEK && !given->field)) &&
             !given->file)
        missing = "the file";
    else if (given->plan.command && !given->plan.command[0])
        missing = "the command after --";
    if (missing)
        return set_error(error, -EINVAL, "%s is missing. Usage: pixring %s%s", missing,
                         commands[given->command].name, commands[given->command].usage);
    if (given->plan.command && given->plan.env)
        return set_error(error, -EINVAL,
                         "--env and a command after -- both say what to collect. Give one.");
    if (given->plan.learner && given->learner_flags_given)
        return set_error(error, -EINVAL,
                         "--device, --feed and --batch-size set the built-in learner, and have no "
                         "effect on a --learner command. Leave them out.");
    if (given->command == COMMAND_BENCH && given->force && !given->file)
        return set_error(error, -EINVAL, "--force is for the file of --plot. Leave it out.");
    if (given->plan.every > 0 && !given->plan.checkpoint)
        return set_error(error, -EINVAL, "--every says how often to save. Add --checkpoint FILE.");
    return check_streams(given, error);
}

static int parse_command(char *const *words, options *out, pxr_error *error)
{
    const char *word = words[0];
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(word, commands[i].name) == 0) {
            out->command = (command_id)i;
            out->words = commands[i].in_python ? words : NULL;
            return 0;
        }
    }
    return set_error(error, -EINVAL, "\"%.64s\" is not a command. `pixring --help` lists them.",
                     word);
}

int options_parse(int argc, char *const *argv, options *out, pxr_error *error)
{
    *out = (options){
        .command = COMMAND_NONE,
        .collectors = 2,
        .repeats = 3,
        .plan = {.codec = PXR_CODEC_AUTO, .feed = PXR_FEED_URING, .device.number = DEVICE_AUTO}};
    if (argc < 2)
        return 0;
    const char *first = argv[1];
    out->version = !strcmp(first, "--version") || !strcmp(first, "-V") || !strcmp(first, "version");
    out->help = !strcmp(first, "--help") || !strcmp(first, "-h") || !strcmp(first, "help");
    if (out->version || out->help)
        return out->help && argc > 2 ? parse_command(argv + 2, out, error) : 0;
    if (parse_command(argv + 1, out, error))
        return -EINVAL;
    if (out->words)
        return 0;

    bool flags_ended = false;
    for (int i = 2; i < argc && !out->help && !out->plan.command;) {
        int taken = 1;
        if (flags_ended || argv[i][0] != '-' || !argv[i][1])
            taken = take_operand(argv[i], out, error) ? -EINVAL : 1;
        else if (strcmp(argv[i], "--") != 0)
            taken = parse_flag(argv + i, out, error);
        else if (runs_sessions(out->command))
            out->plan.command = argv + i + 1;
        else
            flags_ended = true;
        if (taken < 0)
            return taken;
        i += taken;
    }
    /* Each Python collector needs a few hundred MiB, so their default stops earlier. */
    if (out->command == COMMAND_BENCH && !out->counts.length)
        out->counts =
            (count_list){out->plan.env || out->plan.command ? 4 : 7, {1, 2, 4, 8, 16, 32, 64}};
    return out->help ? 0 : check_complete(out, error);
}
