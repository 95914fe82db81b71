#include "launcher/base/system.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_seconds(double seconds)
{
    time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

long_text unique_text(void)
{
    return format_text("%d-%04x", getpid(), (unsigned)fmod(now_seconds() * 1e6, 0x10000));
}

void *allocated(void *pointer)
{
    if (pointer)
        return pointer;
    dprintf(STDERR_FILENO, "pixring: out of memory. Stop other programs, or lower -n.\n");
    _exit(EXIT_FAILURE);
}

void set_variable(const char *name, const char *text)
{
    if (text ? setenv(name, text, 1) : unsetenv(name))
        allocated(NULL);
}

int start_thread(pthread_t *thread, void *(*work)(void *), void *argument, pxr_error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int number = pthread_create(thread, NULL, work, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (number)
        set_error(error, -number, "cannot start a thread: %s. Lower -n, or raise ulimit -u.",
                  strerror(number));
    return -number;
}
