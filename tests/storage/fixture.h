/*
 * Each test runs in an empty folder on disk, with an empty 64 MiB /dev/shm of its own, as in a
 * container. Where the machine forbids mount namespaces, the tests skip and say so.
 */
#pragma once

#include "lib/util.h"
#include "tests/storage/sample.h"
#include "tests/storage/sandbox.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include <cmocka.h>

#define SHM_BYTES (64 * MIB)
#define SIDE 16
#define ENTRY(name) "/dev/shm/pixring." name
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* For the calls inside expect_ok() and expect_error(). */
extern pxr_error error;

int fixture_enter(void **state);
int fixture_leave(void **state);
void fixture_run(void **state);

/* A test is a function without arguments. */
#define TEST(function)                                                                             \
    {                                                                                              \
#function, fixture_run, fixture_enter, fixture_leave, &(void (*)(void))                    \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

void skip_because(const char *reason);

void check_status(int64_t status, int code, const char *const *phrases, const char *file, int line);

/* The call returns `code`, with a message that holds each of the phrases. */
#define expect_error(call, code, ...)                                                              \
    check_status((call), (code), (const char *[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)
#define expect_ok(call) expect_error((call), 0, NULL)

#define OPTIONS(...)                                                                               \
    (&(pxr_ring_options){.size = sizeof(pxr_ring_options), .level = 1, .streams = 3, __VA_ARGS__})

/* A ring of sample steps, SIDE pixels wide, with `steps` written by three streams in turn. */
pxr_ring *make_ring(const pxr_ring_options *options, uint64_t steps);
pxr_ring *open_ring(const char *name);
pxr_ring *open_file(const char *path);
pxr_ring *load_ring(const char *path);
pxr_ring_stats stats_of(pxr_ring *ring);
pxr_memory_info probe_memory(void);

/* The ring holds `steps`, and every value of each is right. This empties a queue. */
void expect_steps(pxr_ring *ring, uint64_t steps);

/* The same for a ring that is then closed. */
void expect_steps_and_close(pxr_ring *ring, uint64_t steps);

/* ---- Files ---- */

typedef struct contents {
    uint8_t *data;
    size_t bytes;
} contents;

contents read_file(const char *path);
void copy_file(const char *from, const char *to);
void patch_file(const char *path, uint64_t offset, const void *data, size_t bytes);
bool exists(const char *path);
unsigned mode_of(const char *path);
int entries_in(const char *folder);

/* Make `folder` a file system of this size. */
void small_disk(const char *folder, uint64_t bytes);

/* Take every free byte of the file system that holds `path`. */
void fill_disk(const char *path);

/* ---- Other processes ---- */

/*
 * Fork a child that runs `body` once resumed. Start it before opening a ring, unless it should
 * inherit the handle. Its assertions fail the test, and it dies with the test.
 */
typedef struct child {
    pid_t pid;
    int channel;
} child;

child child_start(void (*body)(void));

/* Let it run, wait until it calls child_pause(), or both. */
void child_release(child *process);
void child_await(child *process);
void child_resume(child *process);
void child_pause(void);

/* Let it run to its end, which must be a good one. */
void child_finish(child *process);

void child_kill(child *process);
void in_child(void (*body)(void));

/* For good, so only in a child: make a system call fail if its third argument has all of `bits`. */
void refuse_call(long number, uint32_t bits, int error_number);

/* For good, so only in a child: give up root, if the test has it. */
void become_ordinary_user(void);
