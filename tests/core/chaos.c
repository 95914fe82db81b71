/*
 * chaos [SIGNALS [SEED]]: kills and stops writers and readers at random, half the time on a replay
 * ring and half on a queue. Fails on a torn sample, a lost step, a leaked block or a hang.
 */
#include "lib/random.h"
#include "lib/wait.h"
#include "tests/core/script.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define WRITERS 4
#define READERS 2
#define AUDIT_EVERY 25
#define HANG (30 * SECOND)
#define TICKETS (1ULL << 28)

enum { ACKNOWLEDGED = 1, DELIVERED = 2 };

typedef struct ledger {
    _Atomic uint64_t work[WRITERS + READERS]; /* calls finished by the process in each role */
    _Atomic uint64_t samples;
    _Atomic uint8_t tickets[TICKETS];
} ledger;

typedef struct arena {
    pxr_ring *ring;
    bool queue;
    int roles;
    ledger *book;
    pid_t pids[WRITERS + READERS];
    uint64_t kills, stops, audited;
} arena;

static uint64_t seed;

static uint64_t below(uint64_t bound)
{
    static uint64_t draws;
    return random_below(random_at(seed, draws++), bound);
}

static void require(bool holds, const char *otherwise)
{
    if (holds)
        return;
    fprintf(stderr, "chaos: %s (seed %" PRIu64 ")\n", otherwise, seed);
    exit(1);
}

static void write_for_ever(arena *self, int role)
{
    pxr_error error;
    player me = player_open(self->ring);
    for (int64_t index;; self->book->work[role]++) {
        int status;
        while ((status = player_step(&me, PXR_FOREVER, &index, &error)) == -ESHUTDOWN)
            clock_sleep(MILLISECOND); /* the consumer died, and is being replaced */
        must(status, &error);
        self->book->tickets[index] |= ACKNOWLEDGED;
    }
}

static int read_batch(arena *self, viewer *reader, pxr_error *error)
{
    static const float priorities[SCRIPT_MAX_STEPS] = {5, 0, 2};
    int status = viewer_next(reader, PXR_FOREVER, error);
    for (uint32_t i = 0; !status && self->queue && i < viewer_items(reader); i++) {
        if (reader->index[i] >= 0)
            self->book->tickets[reader->index[i]] |= DELIVERED;
    }
    if (!status && reader->options.prioritized)
        status = pxr_ring_update_priorities(self->ring, reader->index, priorities,
                                            viewer_items(reader), error);
    self->book->samples += status ? 0 : reader->batch.steps;
    return status;
}

static void read_for_ever(arena *self, int role, uint64_t style)
{
    pxr_error error;
    viewer reader;
    pxr_read_options options = read_options(self->queue ? PXR_READ_ROLLOUTS : style & 1, 16, 4);
    options.feed = style & 2 ? PXR_FEED_URING : PXR_FEED_MAP;
    options.prioritized = !self->queue && style & 4;
    options.prefetch = style & 8 ? 1 : 0;
    must(viewer_open(&reader, self->ring, options, &error), &error);
    for (;; self->book->work[role]++)
        must(read_batch(self, &reader, &error), &error);
}

static void start(arena *self, int role)
{
    uint64_t style = below(16);
    self->book->work[role] = 0;
    self->pids[role] = fork_child();
    if (self->pids[role] == 0 && role < WRITERS)
        write_for_ever(self, role);
    else if (self->pids[role] == 0)
        read_for_ever(self, role, style);
}

static void end(arena *self, int role)
{
    int status;
    kill(self->pids[role], SIGKILL);
    waitpid(self->pids[role], &status, 0);
    require(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "a process failed by itself");
}

static void resume(arena *self, int role)
{
    kill(self->pids[role], SIGCONT);
}

/* The first writer and the first reader are what the other side may rightly wait for. */
static void await_progress(arena *self, int role)
{
    uint64_t before = self->book->work[role];
    resume(self, role);
    if (role >= WRITERS)
        resume(self, 0);
    else if (self->queue)
        resume(self, WRITERS);
    for (int64_t deadline = clock_now() + HANG; self->book->work[role] == before;
         clock_sleep(MILLISECOND / 10))
        require(clock_now() < deadline, "a process hangs, or has failed");
}

/* Every acknowledged step that is still in the window must be there, and whole. */
static void audit_window(arena *self)
{
    pxr_error error;
    viewer reader;
    must(viewer_open(&reader, self->ring, read_options(PXR_READ_GATHER, 1, 2), &error), &error);
    pxr_ring_stats now = stats_of(self->ring);
    for (int64_t ticket = (int64_t)now.written; ticket-- > (int64_t)(now.written - now.steps);) {
        if (!self->book->tickets[ticket])
            continue;
        int status = viewer_gather(&reader, &ticket, 1, &error);
        if (status == -ERANGE) {
            now = stats_of(self->ring);
            require(ticket < (int64_t)(now.written - now.steps), "an acknowledged step is lost");
            break;
        }
        must(status, &error);
        self->audited++;
    }
    viewer_close(&reader);
}

static void audit_queue(arena *self)
{
    pxr_error error;
    viewer reader;
    pxr_ring_shutdown(self->ring);
    must(viewer_open(&reader, self->ring, read_options(PXR_READ_ROLLOUTS, 16, 4), &error), &error);
    while (read_batch(self, &reader, &error) == 0) {
    }
    must(error.code != -ENODATA, &error);
    viewer_close(&reader);
    for (uint64_t ticket = 0, written = stats_of(self->ring).written; ticket < written; ticket++) {
        require(self->book->tickets[ticket] != ACKNOWLEDGED,
                "an acknowledged step was never delivered");
        self->audited += self->book->tickets[ticket] & ACKNOWLEDGED;
    }
    require(pxr_ring_length(self->ring) == 0, "the queue has lost some of its capacity");
}

static void strike(arena *self)
{
    /* Only a process that is at work, so that no signal is wasted on start-up. */
    int role = (int)below((uint64_t)self->roles);
    await_progress(self, role);
    clock_sleep((int64_t)below(MILLISECOND / 4));
    if (below(2)) {
        end(self, role);
        start(self, role);
        self->kills++;
    } else {
        kill(self->pids[role], SIGSTOP);
        self->stops++;
    }
}

static void run(pxr_ring_options kind, uint64_t signals)
{
    static const char *const codecs[] = {"delta", "raw", "zstd"};
    arena self = {.ring = script_ring(kind),
                  .queue = kind.mode == PXR_QUEUE,
                  .book = shared_memory(sizeof(ledger))};
    self.roles = WRITERS + (self.queue ? 1 : READERS);
    must(pxr_ring_supervise(self.ring, 1, NULL), NULL);
    for (int role = 0; role < self.roles; role++)
        start(&self, role);
    for (uint64_t sent = 1; sent <= signals; sent++) {
        strike(&self);
        if (!self.queue && sent % AUDIT_EVERY == 0)
            audit_window(&self);
    }
    for (int role = 0; role < self.roles; role++)
        end(&self, role);
    pxr_ring_stats stats = stats_of(self.ring);
    require(stats.blocks_open == 0 && stats.writers == 0, "a block or a seat has leaked");
    (self.queue ? audit_queue : audit_window)(&self);
    printf("%-6s %-5s %6" PRIu64 " kills %6" PRIu64 " stops %10" PRIu64 " steps %10" PRIu64
           " samples checked %10" PRIu64 " acknowledged steps found\n",
           self.queue ? "queue" : "replay", codecs[kind.codec], self.kills, self.stops,
           stats.written, (uint64_t)self.book->samples, self.audited);
    fflush(stdout);
    munmap(self.book, sizeof(ledger));
    pxr_ring_close(self.ring);
}

int main(int argc, char **argv)
{
    static const pxr_ring_options kinds[] = {
        {.streams = 16, .memory = 1 << 20},
        {.streams = 16, .capacity = 2000, .codec = PXR_CODEC_ZSTD},
        {.streams = 16, .mode = PXR_QUEUE, .capacity = 1000},
        {.streams = 16, .mode = PXR_QUEUE, .memory = 512 << 10, .codec = PXR_CODEC_RAW},
    };
    const size_t count = sizeof kinds / sizeof *kinds;
    uint64_t signals = 10000;
    pxr_error error;
    seed = random_entropy() >> 32;
    require((argc < 2 || !pxr_parse_count(argv[1], &signals, &error)) &&
                (argc < 3 || !pxr_parse_count(argv[2], &seed, &error)),
            error.message);
    for (size_t i = 0; i < count; i++)
        run(kinds[i], (signals + count - 1) / count);
    printf("No torn sample, lost step, leaked block or hang (seed %" PRIu64 ").\n", seed);
    return 0;
}
