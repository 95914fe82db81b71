/* A process is killed, or stopped for whole laps, after each numbered step of each protocol. */
#include "shm/log/protocol.h"
#include "tests/core/testing.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CAPACITY 300
#define LAP 1000 /* more steps than any of these rings holds */
#define TICKETS (16 * LAP)

/* Evicting for lack of memory, reusing blocks that capacity has emptied, and a queue. */
static const pxr_ring_options kinds[] = {
    {.memory = 96 << 10},
    {.capacity = CAPACITY, .streams = 64, .codec = PXR_CODEC_ZSTD},
    {.capacity = CAPACITY, .streams = 64, .mode = PXR_QUEUE},
};

typedef struct trial {
    pxr_ring *ring;
    bool queue;
    viewer consumer;
    int64_t *acknowledged; /* by ticket: 1 + the action, shared with the victim */
    uint8_t delivered[TICKETS];
    uint32_t deaths;
} trial;

static protocol_step trap_step;
static int trap_signal;
static uint32_t trap_passes; /* that it lets by first */

static void spring_trap(protocol_step step)
{
    if (step != trap_step || trap_passes-- > 0)
        return;
    protocol_observer = NULL;
    raise(trap_signal);
}

static void set_trap(protocol_step step, int signal)
{
    trap_step = step;
    trap_signal = signal;
    trap_passes = 0;
    protocol_observer = spring_trap;
}

static void consume(trial *self)
{
    while (self->queue && viewer_next(&self->consumer, 0, &error) == 0) {
        for (uint32_t i = 0; i < viewer_items(&self->consumer); i++)
            assert_int_equal(self->delivered[self->consumer.index[i]]++, 0);
    }
    assert_true(!self->queue || error.code == -ETIMEDOUT || error.code == -EOWNERDEAD);
}

static void write_acknowledged(trial *self, player *who)
{
    int64_t action = player_action(who);
    int64_t index;
    must(player_step(who, 60, &index, &error), &error);
    self->acknowledged[index] = action + 1;
}

/* Two writers in turn, so that seats are reused while the victim is away. */
static void write_laps(trial *self)
{
    for (int turn = 0; turn < 2; turn++) {
        player survivor = player_open(self->ring);
        for (uint32_t i = 0; i < LAP; i++) {
            consume(self);
            write_acknowledged(self, &survivor);
        }
        pxr_writer_close(survivor.writer);
    }
}

static void check_replay(trial *self, const pxr_ring_stats *stats, uint32_t unfinished)
{
    viewer reader;
    uint32_t holes = 0;
    assert_ok(viewer_open(&reader, self->ring, read_options(PXR_READ_GATHER, 1, 3), &error));
    for (int64_t ticket = (int64_t)(stats->written - stats->steps);
         ticket < (int64_t)stats->written; ticket++) {
        int status = viewer_gather(&reader, &ticket, 1, &error);
        if (self->acknowledged[ticket] || status != -ERANGE)
            assert_ok(status);
        if (self->acknowledged[ticket])
            assert_int_equal(reader.action[0] + 1, self->acknowledged[ticket]);
        holes += status != 0;
    }
    viewer_close(&reader);
    assert_in_range(holes, 0, unfinished);

    pxr_read_options options = read_options(PXR_READ_TRANSITIONS, 64, 3);
    options.prioritized = 1;
    assert_ok(viewer_open(&reader, self->ring, options, &error));
    if (stats->written >= LAP) {
        assert_ok(viewer_next(&reader, 0, &error));
        assert_true(stats->steps >= CAPACITY / 2);
    }
    viewer_close(&reader);
}

/* `paused` writers are stopped in the middle of a call. */
static void check_invariants(trial *self, uint32_t paused)
{
    pxr_ring_stats stats = stats_of(self->ring);
    assert_int_equal(stats.writers, paused);
    assert_int_equal(stats.writers_died, self->deaths);
    assert_in_range(stats.blocks_open, 0, 2 * paused);
    if (!self->queue) {
        check_replay(self, &stats, paused + self->deaths);
        return;
    }
    consume(self);
    for (size_t ticket = 0; ticket < TICKETS; ticket++)
        assert_true(self->delivered[ticket] || !self->acknowledged[ticket]);
    assert_in_range(pxr_ring_length(self->ring), 0, paused);
}

static trial *trial_begin(pxr_ring_options kind)
{
    static trial only;
    trial *self = memset(&only, 0, sizeof only);
    self->ring = script_ring(kind);
    self->queue = kind.mode == PXR_QUEUE;
    self->acknowledged = shared_memory(TICKETS * sizeof(int64_t));
    if (self->queue)
        assert_ok(viewer_open(&self->consumer, self->ring, read_options(PXR_READ_ROLLOUTS, 1, 1),
                              &error));
    return self;
}

static void trial_end(trial *self)
{
    if (self->queue)
        viewer_close(&self->consumer);
    pxr_ring_close(self->ring);
    munmap(self->acknowledged, TICKETS * sizeof(int64_t));
}

/* Returns once it has stopped, died or finished. */
static int await_change(pid_t child)
{
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    return status;
}

static pid_t start_writer(trial *self, protocol_step step, int signal)
{
    pid_t child = fork_child();
    if (child)
        return child;
    player victim = player_open(self->ring);
    for (uint32_t i = 0; i < CAPACITY - 1; i++) {
        if (i == (step == REOPEN_1_TOOK ? 0 : 3))
            set_trap(step, signal);
        write_acknowledged(self, &victim);
    }
    if (step != CLOSE_1_MARKED && step != CLOSE_2_SEALED)
        protocol_observer = NULL;
    pxr_writer_close(victim.writer);
    _exit(0);
}

static pid_t start_reaper(trial *self, protocol_step step, int signal)
{
    assert_true(WIFSIGNALED(await_change(start_writer(self, PUBLISH_4_COMMITTED, SIGKILL))));
    self->deaths++;
    pid_t child = fork_child();
    if (child)
        return child;
    set_trap(step, signal);
    stats_of(self->ring);
    _exit(0);
}

/* False if the victim never came to that step. */
static bool run_trial(pxr_ring_options kind, bool full, protocol_step step, int signal)
{
    trial *self = trial_begin(kind);
    bool writes = step < REAP_1_PROBED;
    if (full) {
        write_laps(self);
        consume(self);
    }
    if (step == REOPEN_1_TOOK && !self->queue) {
        player before = player_open(self->ring);
        write_acknowledged(self, &before);
        pxr_writer_close(before.writer);
    }
    pid_t victim = writes ? start_writer(self, step, signal) : start_reaper(self, step, signal);
    int status = await_change(victim);
    bool stopped = WIFSTOPPED(status);
    bool reached = stopped || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    assert_true(reached || status == 0);
    self->deaths += writes && reached && !stopped;
    check_invariants(self, writes && stopped);
    write_laps(self);
    check_invariants(self, writes && stopped);
    if (stopped) {
        /* It finishes its step just after the others have reused its slot and its victim. */
        kill(victim, SIGCONT);
        assert_int_equal(await_change(victim), 0);
        check_invariants(self, 0);
    }
    trial_end(self);
    return reached;
}

static void at_every_step(int signal)
{
    for (protocol_step step = 0; step <= REAP_5_FREED_SEAT; step++) {
        int reached = 0;
        for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
            reached += run_trial(kinds[kind], false, step, signal) +
                       run_trial(kinds[kind], true, step, signal);
        assert_true(reached >= 3);
    }
}

TEST(a_process_killed_at_any_step_loses_nothing)
{
    at_every_step(SIGKILL);
}

TEST(a_process_stopped_at_any_step_for_a_lap_holds_up_nobody)
{
    at_every_step(SIGSTOP);
}

/* The trap is sprung by this member's part of a step that all three publish together. */
static pid_t start_team(trial *self, protocol_step step, uint32_t member, int signal)
{
    pid_t child = fork_child();
    if (child)
        return child;
    team victims = team_open(self->ring);
    for (uint32_t i = 0; i < 20; i++) {
        int64_t index[TEAM_SIZE];
        if (i == 1) {
            set_trap(step, signal);
            trap_passes = member;
        }
        must(team_step(&victims, 60, index, &error), &error);
        for (uint32_t each = 0; each < TEAM_SIZE; each++)
            self->acknowledged[index[each]] = team_action(&victims, each); /* now 1 + its own */
    }
    pxr_vector_writer_close(victims.writer);
    _exit(0);
}

static void run_team_trial(pxr_ring_options kind, protocol_step step, uint32_t member, int signal)
{
    trial *self = trial_begin(kind);
    pid_t victim = start_team(self, step, member, signal);
    int status = await_change(victim);
    uint32_t paused = signal == SIGSTOP ? TEAM_SIZE : 0;
    assert_true(paused ? WIFSTOPPED(status) : WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    self->deaths = TEAM_SIZE - paused;
    check_invariants(self, paused);
    uint32_t tickets = step == PUBLISH_1_WROTE_DATA ? TEAM_SIZE : 2 * TEAM_SIZE;
    assert_int_equal(stats_of(self->ring).written, tickets);
    if (!paused && !self->queue) {
        uint32_t committed = step == PUBLISH_5_INDEXED ? TEAM_SIZE
                             : step >= PUBLISH_3_STORED_TICKET
                                 ? member + (step == PUBLISH_4_COMMITTED)
                                 : 0;
        size_t found;
        assert_ok(pxr_ring_indices(self->ring, NULL, 0, &found, &error));
        assert_int_equal(found, TEAM_SIZE + committed);
    }
    write_laps(self);
    check_invariants(self, paused);
    if (paused) {
        kill(victim, SIGCONT);
        assert_int_equal(await_change(victim), 0);
        check_invariants(self, 0);
    }
    trial_end(self);
}

static void at_every_step_of_a_team(int signal)
{
    for (protocol_step step = PUBLISH_1_WROTE_DATA; step <= PUBLISH_5_INDEXED; step++) {
        for (uint32_t member = 0; member < (step < PUBLISH_3_STORED_TICKET ? 1 : TEAM_SIZE);
             member++) {
            for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
                run_team_trial(kinds[kind], step, member, signal);
        }
    }
}

TEST(a_vector_killed_among_its_steps_keeps_those_that_it_committed)
{
    at_every_step_of_a_team(SIGKILL);
}

TEST(a_vector_stopped_among_its_steps_for_a_lap_holds_up_nobody)
{
    at_every_step_of_a_team(SIGSTOP);
}

TEST(a_late_writer_does_not_hide_the_step_that_took_its_slot)
{
    trial *self = trial_begin(kinds[1]);
    pid_t late = fork_child();
    if (late == 0) {
        player victim = player_open(self->ring);
        set_trap(PUBLISH_2_TOOK_TICKET, SIGSTOP);
        write_acknowledged(self, &victim);
        pxr_writer_close(victim.writer);
        _exit(0);
    }
    assert_true(WIFSTOPPED(await_change(late)));
    write_laps(self);
    kill(late, SIGCONT);
    assert_int_equal(await_change(late), 0);
    check_invariants(self, 0);
    trial_end(self);
}

TEST(a_consumer_killed_while_releasing_leaves_the_queue_its_whole_capacity)
{
    pxr_ring *ring = script_ring(kinds[2]);
    player writer = player_open(ring);
    viewer consumer;
    player_run(&writer, CAPACITY);
    pid_t child = fork_child();
    if (child == 0) {
        must(viewer_open(&consumer, ring, read_options(PXR_READ_ROLLOUTS, 1, 2), &error), &error);
        must(viewer_next(&consumer, 0, &error), &error);
        set_trap(RELEASE_1_MARKED, SIGKILL);
        _exit(viewer_next(&consumer, 0, &error));
    }
    assert_true(WIFSIGNALED(await_change(child)));
    assert_status(player_step(&writer, 5, NULL, &error), -ESHUTDOWN);
    assert_says("queue consumer");

    assert_ok(viewer_open(&consumer, ring, read_options(PXR_READ_ROLLOUTS, 1, 2), &error));
    assert_ok(viewer_next(&consumer, 0, &error));
    assert_int_equal(consumer.index[0], 2);
    assert_int_equal(pxr_ring_length(ring), CAPACITY - 2);
    viewer_close(&consumer);
    pxr_writer_close(writer.writer);
    pxr_ring_close(ring);
}

static int publish_text(pxr_ring *ring, const char *text)
{
    return pxr_ring_publish(ring, &(const void *){text}, &(size_t){strlen(text) + 1}, 1, NULL,
                            &error);
}

static void assert_weights(pxr_ring *ring, const char *text, uint64_t version)
{
    char pulled[16];
    size_t bytes;
    uint64_t found;
    assert_ok(pxr_ring_pull(ring, pulled, sizeof pulled, &bytes, &found, &error));
    assert_string_equal(pulled, text);
    assert_int_equal(found, version);
}

TEST(a_publisher_killed_midway_leaves_the_last_weights)
{
    for (protocol_step step = WEIGHTS_1_VOIDED; step <= WEIGHTS_2_FILLED; step++) {
        pxr_ring *ring = script_ring(kinds[0]);
        assert_ok(publish_text(ring, "first"));
        pid_t child = fork_child();
        if (child == 0) {
            set_trap(step, SIGKILL);
            _exit(publish_text(ring, "unfinished"));
        }
        assert_true(WIFSIGNALED(await_change(child)));
        assert_weights(ring, "first", 1);

        assert_ok(publish_text(ring, "second"));
        assert_weights(ring, "second", 2);
        pxr_ring_close(ring);
    }
}

TEST(waiting_for_weights_ends_only_if_their_publisher_died)
{
    for (int killed = 0; killed < 2; killed++) {
        pxr_ring *ring = script_ring(kinds[0]);
        size_t capacity;
        pid_t child = fork_child();
        if (child == 0) {
            must(publish_text(ring, "first"), &error);
            if (killed)
                raise(SIGKILL);
            pxr_ring_close(ring);
            _exit(0);
        }
        await_change(child);
        assert_status(pxr_ring_await_weights(ring, 1, 0, &capacity, &error), -ETIMEDOUT);
        assert_status(pxr_ring_await_weights(ring, 1, 0.01, &capacity, &error),
                      killed ? -ESHUTDOWN : -ETIMEDOUT);
        assert_ok(publish_text(ring, "second"));
        assert_status(pxr_ring_await_weights(ring, 2, 0.01, &capacity, &error), -ETIMEDOUT);
        pxr_ring_close(ring);
    }
}

TEST(a_new_consumer_or_a_new_run_replaces_a_dead_publisher)
{
    for (int resumed = 0; resumed < 2; resumed++) {
        pxr_ring *ring = script_ring((pxr_ring_options){.mode = PXR_QUEUE, .capacity = 100});
        size_t capacity;
        viewer consumer;
        pid_t child = fork_child();
        if (child == 0) {
            must(publish_text(ring, "first"), &error);
            raise(SIGKILL);
        }
        await_change(child);
        assert_status(pxr_ring_await_weights(ring, 1, 0.01, &capacity, &error), -ESHUTDOWN);
        if (resumed)
            pxr_ring_resume(ring);
        else
            assert_ok(viewer_open(&consumer, ring, read_options(PXR_READ_ROLLOUTS, 1, 8), &error));
        assert_status(pxr_ring_await_weights(ring, 1, 0.01, &capacity, &error), -ETIMEDOUT);
        if (!resumed)
            viewer_close(&consumer);
        pxr_ring_close(ring);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_killed_at_any_step_loses_nothing),
        cmocka_unit_test(a_process_stopped_at_any_step_for_a_lap_holds_up_nobody),
        cmocka_unit_test(a_vector_killed_among_its_steps_keeps_those_that_it_committed),
        cmocka_unit_test(a_vector_stopped_among_its_steps_for_a_lap_holds_up_nobody),
        cmocka_unit_test(a_late_writer_does_not_hide_the_step_that_took_its_slot),
        cmocka_unit_test(a_consumer_killed_while_releasing_leaves_the_queue_its_whole_capacity),
        cmocka_unit_test(a_publisher_killed_midway_leaves_the_last_weights),
        cmocka_unit_test(waiting_for_weights_ends_only_if_their_publisher_died),
        cmocka_unit_test(a_new_consumer_or_a_new_run_replaces_a_dead_publisher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
