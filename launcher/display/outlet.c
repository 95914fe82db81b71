#include "launcher/display/outlet.h"

#include "launcher/base/signals.h"
#include "launcher/base/system.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FULL_BYTES (256U << 10)
/* Room above "full" for our own messages, and for what children leave in their pipes at exit. */
#define MOST_BYTES (64U << 20)
#define STALL_SECONDS 1.0
#define OVERDUE_DRAIN_SECONDS 5.0

typedef struct outlet_stats {
    size_t backlog;  /* not yet written, the queue included */
    double moved_at; /* when the backlog began, or last shrank */
    uint64_t dropped;
    bool failed;
} outlet_stats;

typedef struct outlet {
    int fd;
    FILE *file;
    pthread_cond_t filled;
    char *queue; /* not yet taken by the thread */
    size_t queued, room;
    outlet_stats stats;
} outlet;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the outlets */
static outlet outlets[] = {{.fd = STDOUT_FILENO, .filled = PTHREAD_COND_INITIALIZER},
                           {.fd = STDERR_FILENO, .filled = PTHREAD_COND_INITIALIZER}};
static double deadline = INFINITY;

/* Short writes show a slow reader's progress, and keep lines whole in a pipe that others share. */
static size_t write_some(outlet *self, const char *bytes, size_t size)
{
    const char *newline = size > PIPE_BUF ? memrchr(bytes, '\n', PIPE_BUF) : NULL;
    size_t length = newline ? (size_t)(newline + 1 - bytes) : size < PIPE_BUF ? size : PIPE_BUF;
    ssize_t count = 0;
    /* Whoever shares the descriptor may have made it non-blocking. */
    while ((count = write(self->fd, bytes, length)) < 0 && (errno == EAGAIN || errno == EINTR))
        poll(&(struct pollfd){.fd = self->fd, .events = POLLOUT}, 1, -1);
    if (count < 0 && errno == EPIPE)
        kill(getpid(), SIGPIPE); /* the kernel's own went to this thread, which blocks it */
    size_t done = count > 0 ? (size_t)count : size;
    pthread_mutex_lock(&lock);
    self->stats.failed |= count <= 0;
    self->stats.backlog -= done;
    self->stats.moved_at = now_seconds();
    pthread_mutex_unlock(&lock);
    return done;
}

static void *write_forever(void *argument)
{
    for (outlet *self = argument;;) {
        pthread_mutex_lock(&lock);
        while (!self->queued)
            pthread_cond_wait(&self->filled, &lock);
        char *bytes = self->queue;
        size_t size = self->queued;
        self->queue = NULL;
        self->queued = self->room = 0;
        pthread_mutex_unlock(&lock);
        for (size_t done = 0; done < size;)
            done += write_some(self, bytes + done, size - done);
        free(bytes);
    }
    return NULL;
}

static bool is_overdue(void)
{
    return stop_signal() || now_seconds() > deadline;
}

static bool is_abandoned(const outlet_stats *stats)
{
    return stats->backlog && is_overdue() && now_seconds() - stats->moved_at > STALL_SECONDS;
}

static ssize_t enqueue(void *cookie, const char *bytes, size_t size)
{
    outlet *self = cookie;
    pthread_mutex_lock(&lock);
    if (self->stats.backlog > (is_abandoned(&self->stats) ? FULL_BYTES : MOST_BYTES)) {
        self->stats.dropped += size;
    } else if (size) {
        if (self->queued + size > self->room) {
            self->room = 2 * (self->queued + size);
            self->queue = allocated(realloc(self->queue, self->room));
        }
        memcpy(self->queue + self->queued, bytes, size);
        self->queued += size;
        self->stats.moved_at = self->stats.backlog ? self->stats.moved_at : now_seconds();
        self->stats.backlog += size;
        pthread_cond_signal(&self->filled);
    }
    pthread_mutex_unlock(&lock);
    return (ssize_t)size;
}

static int open_outlet(outlet *self, FILE **file, pxr_error *error)
{
    pthread_t thread;
    int code = start_thread(&thread, write_forever, self, error);
    if (code)
        return code;
    pthread_detach(thread);
    self->file = allocated(fopencookie(self, "w", (cookie_io_functions_t){.write = enqueue}));
    *file = self->file;
    return 0;
}

int outlets_open(pxr_error *error)
{
    /* One destination gets one queue, which keeps its lines in order. */
    struct stat out;
    struct stat err;
    bool is_shared = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
                     out.st_dev == err.st_dev && out.st_ino == err.st_ino;
    int code = open_outlet(&outlets[0], &stdout, error);
    if (code == 0 && is_shared)
        stderr = stdout;
    return code || is_shared ? code : open_outlet(&outlets[1], &stderr, error);
}

/* A file that was never replaced finds an outlet that is always empty. */
static outlet_stats stats_of(const FILE *file)
{
    pthread_mutex_lock(&lock);
    outlet_stats copy = outlets[file != outlets[0].file].stats;
    pthread_mutex_unlock(&lock);
    return copy;
}

bool outlet_is_full(FILE *file)
{
    outlet_stats now = stats_of(file);
    return now.backlog > FULL_BYTES && !is_abandoned(&now);
}

void outlets_set_deadline(double time)
{
    deadline = time;
}

uint64_t outlet_drain(FILE *file, double seconds)
{
    fflush(file);
    for (double until = now_seconds() + seconds;; sleep_seconds(0.002)) {
        outlet_stats now = stats_of(file);
        if (!now.backlog || is_abandoned(&now) || now_seconds() > until)
            return now.backlog + now.dropped;
        if (is_overdue())
            until = fmin(until, now_seconds() + OVERDUE_DRAIN_SECONDS);
    }
}

bool outlet_has_failed(FILE *file)
{
    return ferror(file) || stats_of(file).failed;
}
