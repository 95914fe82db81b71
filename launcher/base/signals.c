#include "launcher/base/signals.h"

#include "launcher/base/system.h"

#include <signal.h>
#include <stdatomic.h>

static const int stops[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
static const int warnings[] = {SIGUSR1, SIGUSR2, SIGURG, SIGXCPU};

/* Any thread may read these. They guard no other data. */
static atomic_int first_stop;
static atomic_int repeats;
static atomic_bool arrived[NSIG];

static void note_stop(int number)
{
    static _Atomic double first_time;
    if (!first_stop) {
        first_stop = number;
        first_time = now_seconds();
    }
    /* timeout(1) sends its one signal twice, to the process and to its group. */
    if (number == SIGINT && now_seconds() - first_time > 0.1)
        repeats++;
}

static void note_arrival(int number)
{
    arrived[number] = true;
}

static void install(int number, void (*handler)(int), int flags)
{
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    /* Whoever started us may have left it blocked. */
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

void signal_catch(int number)
{
    install(number, note_arrival, SA_RESTART);
}

void signals_catch(void)
{
    struct sigaction hang_up;
    bool under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        /* No SA_RESTART: waiting to open a named pipe must not hold up the stop. */
        if (stops[i] != SIGHUP || !under_nohup)
            install(stops[i], note_stop, 0);
    }
    for (size_t i = 0; i < COUNT_OF(warnings); i++)
        signal_catch(warnings[i]);
}

int stop_signal(void)
{
    return first_stop;
}

int repeated_interrupts(void)
{
    return repeats;
}

bool stop_is_urgent(void)
{
    return repeats > 0;
}

bool signal_take(int number)
{
    return atomic_exchange(&arrived[number], false);
}

int signal_take_warning(void)
{
    for (size_t i = 0; i < COUNT_OF(warnings); i++) {
        if (signal_take(warnings[i]))
            return warnings[i];
    }
    return 0;
}
