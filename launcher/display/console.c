#include "launcher/display/console.h"

#include "launcher/base/signals.h"
#include "launcher/base/system.h"
#include "launcher/display/outlet.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"
#define ERASE_LINE_END "\033[K"
#define ERASE_BELOW "\033[J"

static struct {
    FILE *out;
    int fd; /* that `out` leads to */
    bool json;
    bool live;
    char *panel;
    int rows_drawn;
    const void *line_owner; /* of the unfinished line, if there is one */
    FILE *line_file;
} console;

void console_init(bool json)
{
    console.out = json ? stderr : stdout;
    console.fd = json ? STDERR_FILENO : STDOUT_FILENO;
    console.json = json;
    const char *terminal = getenv("TERM");
    pid_t foreground = tcgetpgrp(console.fd);
    console.live = isatty(console.fd) && !(terminal && strcmp(terminal, "dumb") == 0) &&
                   (foreground <= 0 || foreground == getpgrp());
    /* Whole buffers keep the panel from flickering. Every line is flushed by hand. */
    setvbuf(console.out, NULL, _IOFBF, BUFSIZ);
}

/* Returns whether anything was dropped. */
static bool drain(FILE *file, const char *title)
{
    uint64_t missed = outlet_drain(file, INFINITY);
    if (missed)
        console_warn("dropped %s of %s, which was not being read. Send it to a file.",
                     size_text(missed).text, title);
    return missed;
}

int console_close(int status)
{
    bool lost_json = drain(stdout, "standard output") && console.json;
    bool failed = outlet_has_failed(stdout) && !stop_signal();
    if (failed)
        console_warn(
            "cannot write to standard output. Check where it leads, and free space there.");
    if (stderr != stdout)
        drain(stderr, "standard error");
    outlet_drain(stderr, 0.1);
    return status == 0 && (failed || lost_json) ? EXIT_FAILURE : status;
}

bool console_is_full(bool is_error)
{
    return outlet_is_full(is_error ? stderr : console.out);
}

bool console_is_live(void)
{
    return console.live;
}

int console_panel_rows(void)
{
    struct winsize size;
    bool known = ioctl(console.fd, TIOCGWINSZ, &size) == 0 && size.ws_row > 1;
    return known ? size.ws_row - 1 : 23;
}

static void erase_panel(void)
{
    if (!console.rows_drawn)
        return;
    fprintf(console.out, "\r\033[%dA" ERASE_BELOW, console.rows_drawn);
    fflush(console.out);
    console.rows_drawn = 0;
}

static void start_line(void)
{
    erase_panel();
    if (console.line_owner) {
        fputc('\n', console.line_file);
        fflush(console.line_file);
        console.line_owner = NULL;
    }
}

FILE *console_out(void)
{
    start_line();
    return console.out;
}

void console_print(bool is_error, const char *text)
{
    FILE *file = is_error ? stderr : console.out;
    start_line();
    fprintf(file, "%s%s\n", is_error ? "pixring: " : "", escape(text).text);
    fflush(file);
}

int console_fail(const pxr_error *error)
{
    console_warn("%s", error->message);
    return EXIT_FAILURE;
}

void console_relay(const void *owner, bool is_error, const char *prefix, const char *bytes,
                   size_t size)
{
    FILE *file = is_error ? stderr : console.out;
    if (console.line_owner != owner) {
        start_line();
        fputs(prefix, file);
    }
    fwrite(bytes, 1, size, file);
    fflush(file);
    console.line_owner = bytes[size - 1] == '\n' ? NULL : owner;
    console.line_file = file;
}

/* A child's unfinished line is a prompt or a progress bar, so the panel gives way to it. */
static void draw_panel(void)
{
    if (!console.panel || console.line_owner || console_is_full(false))
        return;
    if (console.rows_drawn)
        fprintf(console.out, "\r\033[%dA", console.rows_drawn);
    console.rows_drawn = 0;
    /* A wrapped line would spoil the count of rows to go back over. */
    fputs(WRAP_OFF, console.out);
    int most = console_panel_rows();
    for (const char *at = console.panel; *at && console.rows_drawn < most; console.rows_drawn++) {
        size_t length = strcspn(at, "\n");
        fprintf(console.out, ERASE_LINE_END "%.*s\n", (int)length, at);
        at += length + (at[length] == '\n');
    }
    fputs(WRAP_ON ERASE_BELOW, console.out);
    fflush(console.out);
}

void console_set_panel(const char *text)
{
    free(console.panel);
    console.panel = console.live && *text ? allocated(strdup(text)) : NULL;
    if (console.panel)
        draw_panel();
    else
        erase_panel();
}

void console_refresh(void)
{
    if (!console.rows_drawn)
        draw_panel();
}
