#include "system.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t first_signal;
static volatile sig_atomic_t urgent;
static atomic_uint warnings; /* a bit for each signal; it guards no other data */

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

unsigned usable_cpus(void)
{
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) == 0)
        return (unsigned)CPU_COUNT(&set);
    return (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
}

short_text unique_text(void)
{
    short_text out;
    snprintf(out.text, sizeof out.text, "%d-%04x", getpid(),
             (unsigned)fmod(now_seconds() * 1e6, 0x10000));
    return out;
}

void *allocated(void *pointer)
{
    if (pointer)
        return pointer;
    dprintf(STDERR_FILENO, "pixring: out of memory. Stop other programs, or lower -n.\n");
    _exit(EXIT_FAILURE);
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

static void note_stop(int number)
{
    static _Atomic double first_time;
    if (!first_signal) {
        first_signal = number;
        first_time = now_seconds();
    }
    /* timeout(1) sends its one signal twice, to the process and to its group. */
    if (number == SIGINT && now_seconds() - first_time > 0.1)
        urgent = 1;
}

static void note_warning(int number)
{
    atomic_fetch_or(&warnings, 1U << number);
}

static void catch_signal(int number, void (*handler)(int), int flags)
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    /* Whoever started us may have left it blocked. */
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

void catch_signals(void)
{
    static const int stops[] = {SIGINT, SIGTERM, SIGPIPE};
    static const int scheduler_warnings[] = {SIGUSR1, SIGUSR2, SIGURG, SIGXCPU};
    /* No SA_RESTART: waiting to open a named pipe must not hold up the stop. */
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        catch_signal(stops[i], note_stop, 0);
    struct sigaction hang_up;
    bool under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    if (!under_nohup)
        catch_signal(SIGHUP, note_stop, 0);
    for (size_t i = 0; i < COUNT_OF(scheduler_warnings); i++)
        catch_signal(scheduler_warnings[i], note_warning, SA_RESTART);
}

int stop_signal(void)
{
    return first_signal;
}

bool stop_is_urgent(void)
{
    return urgent;
}

int take_warning_signal(void)
{
    unsigned waiting = atomic_load(&warnings);
    int number = waiting ? __builtin_ctz(waiting) : 0;
    atomic_fetch_and(&warnings, ~(1U << number));
    return number;
}
