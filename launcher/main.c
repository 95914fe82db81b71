#include "commands.h"
#include "console.h"
#include "game_collector.h"
#include "keeper.h"
#include "system.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define EXIT_USAGE 2

static int (*const handlers[])(const options *) = {
    [COMMAND_RUN] = command_run,   [COMMAND_BENCH] = command_bench,
    [COMMAND_LS] = command_ls,     [COMMAND_INFO] = command_info,
    [COMMAND_TOP] = command_top,   [COMMAND_PEEK] = command_peek,
    [COMMAND_SAVE] = command_save, [COMMAND_LOAD] = command_load,
    [COMMAND_RM] = command_rm,     [COMMAND_DOCTOR] = command_doctor,
};

/* Otherwise a ring could be opened as descriptor 1, and be printed over. */
static void occupy_standard_descriptors(void)
{
    int fd = 0;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

static int dispatch(int argc, char **argv)
{
    options given;
    pxr_error error;
    if (options_parse(argc, argv, &given, &error)) {
        console_warn("%s", error.message);
        return EXIT_USAGE;
    }
    if (given.version) {
        printf("pixring %s\n", pxr_version());
        return 0;
    }
    if (given.help || given.command == COMMAND_NONE) {
        options_print_help(given.help ? stdout : stderr, given.command);
        return given.help ? 0 : EXIT_USAGE;
    }
    console_init(given.json);
    return handlers[given.command](&given);
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    text_init();
    if (argc >= 4 && strcmp(argv[1], KEEPER_WORD) == 0)
        return keeper_main(argv[2], argv + 3);
    if (argc == 2 && strcmp(argv[1], GAME_WORD) == 0)
        return game_collector_main();

    int status = dispatch(argc, argv);
    if ((fflush(stdout) || ferror(stdout)) && status == 0 && !stop_signal()) {
        console_warn(
            "cannot write to standard output. Check where it leads, and free space there.");
        return 1;
    }
    return status;
}
