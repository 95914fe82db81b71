#include "tests/storage/fixture.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <grp.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define SKIPPED 77
#define NOBODY 65534

pxr_error error;

static bool isolated;
static char scratch[PATH_MAX];
static int parent_channel = -1; /* only in a child */

int fixture_enter(void **state)
{
    (void)state;
    isolated = isolated || sandbox_enter();
    snprintf(scratch, sizeof scratch, "scratch-XXXXXX");
    return mkdtemp(scratch) && chdir(scratch) == 0 ? 0 : -1;
}

void fixture_run(void **state)
{
    if (!isolated || !sandbox_mount("/dev/shm", SHM_BYTES))
        skip_because("mount namespaces are not allowed: run as root, or allow user namespaces");
    void (**test)(void) = *state;
    (*test)();
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)place;
    if (kind == FTW_DP)
        umount2(path, MNT_DETACH);
    return remove(path);
}

int fixture_leave(void **state)
{
    (void)state;
    return chdir("..") == 0 ? nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
}

void skip_because(const char *reason)
{
    print_message("skipped: %s\n", reason);
    fflush(stdout);
    if (parent_channel >= 0)
        _exit(SKIPPED);
    skip();
}

void check_status(int64_t status, int code, const char *const *phrases, const char *file, int line)
{
    bool right = status == code;
    while (right && *phrases && strstr(error.message, *phrases))
        phrases++;
    if (right && !*phrases)
        return;
    print_error("%s:%d: wanted %d with \"%s\", got %lld: %s\n", file, line, code,
                *phrases ? *phrases : "", (long long)status, status ? error.message : "");
    _fail(file, line);
}

pxr_ring *make_ring(const pxr_ring_options *options, uint64_t steps)
{
    pxr_ring *ring = NULL;
    expect_ok(sample_create(SIDE, options, &ring, &error));
    if (steps)
        expect_ok(sample_fill(ring, 3, steps, &error));
    return ring;
}

pxr_ring *open_ring(const char *name)
{
    pxr_ring *ring = NULL;
    expect_ok(pxr_ring_open(name, &ring, &error));
    return ring;
}

pxr_ring *open_file(const char *path)
{
    pxr_ring *ring = NULL;
    expect_ok(pxr_ring_open_path(path, &ring, &error));
    return ring;
}

pxr_ring *load_ring(const char *path)
{
    pxr_ring *ring = NULL;
    expect_ok(pxr_ring_load(path, NULL, &ring, &error));
    return ring;
}

pxr_ring_stats stats_of(pxr_ring *ring)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring, &stats);
    return stats;
}

pxr_memory_info probe_memory(void)
{
    pxr_memory_info info = {.size = sizeof info};
    pxr_probe_memory(&info);
    return info;
}

void expect_steps(pxr_ring *ring, uint64_t steps)
{
    assert_int_equal(pxr_ring_length(ring), steps);
    expect_error(sample_check_all(ring, PXR_FEED_AUTO, NULL, &error), (int)steps, NULL);
}

void expect_steps_and_close(pxr_ring *ring, uint64_t steps)
{
    expect_steps(ring, steps);
    pxr_ring_close(ring);
}

contents read_file(const char *path)
{
    struct stat facts = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(fstat(fd, &facts), 0);
    contents file = {malloc((size_t)facts.st_size + 1), (size_t)facts.st_size};
    assert_int_equal(read(fd, file.data, file.bytes), file.bytes);
    close(fd);
    return file;
}

void copy_file(const char *from, const char *to)
{
    contents file = read_file(from);
    assert_true(put_bytes(to, file.data, file.bytes));
    free(file.data);
}

void patch_file(const char *path, uint64_t offset, const void *data, size_t bytes)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, data, bytes, (off_t)offset), bytes);
    close(fd);
}

bool exists(const char *path)
{
    struct stat facts;
    return lstat(path, &facts) == 0;
}

unsigned mode_of(const char *path)
{
    struct stat facts = {0};
    assert_int_equal(stat(path, &facts), 0);
    return facts.st_mode & 07777;
}

int entries_in(const char *folder)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count - 2;
}

void small_disk(const char *folder, uint64_t bytes)
{
    assert_true(mkdir(folder, 0700) == 0 && sandbox_mount(folder, bytes));
}

void fill_disk(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    off_t end = 0;
    static const char page[4 * KIB];
    for (off_t piece = SHM_BYTES; piece >= (off_t)sizeof page; piece /= 2) {
        while (fallocate(fd, 0, end, piece) == 0)
            end += piece;
    }
    while (pwrite(fd, page, sizeof page, end) > 0)
        end += sizeof page;
    assert_int_equal(errno, ENOSPC);
    close(fd);
}

static bool send_word(int channel)
{
    return send(channel, "", 1, MSG_NOSIGNAL) == 1;
}

static bool await_word(int channel)
{
    char word;
    return read(channel, &word, 1) == 1;
}

child child_start(void (*body)(void))
{
    int channels[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channels), 0);
    fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    close(channels[pid == 0 ? 0 : 1]);
    if (pid)
        return (child){pid, channels[0]};
    /* Otherwise a failure or a signal would send the child on to the remaining tests. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    signal(SIGBUS, SIG_DFL);
    signal(SIGSEGV, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    parent_channel = channels[1];
    if (await_word(parent_channel))
        body();
    _exit(0);
}

void child_pause(void)
{
    if (!send_word(parent_channel) || !await_word(parent_channel))
        _exit(1);
}

void child_release(child *process)
{
    assert_true(send_word(process->channel));
}

static int reap(child *process)
{
    int status = 0;
    assert_int_equal(waitpid(process->pid, &status, 0), process->pid);
    close(process->channel);
    if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
        skip_because("the child process could not be set up");
    return status;
}

void child_await(child *process)
{
    if (!await_word(process->channel))
        fail_msg("the child ended early, with status %#x", reap(process));
}

void child_resume(child *process)
{
    child_release(process);
    child_await(process);
}

void child_finish(child *process)
{
    send_word(process->channel);
    assert_int_equal(reap(process), 0);
}

void child_kill(child *process)
{
    kill(process->pid, SIGKILL);
    assert_int_equal(reap(process), SIGKILL);
}

void in_child(void (*body)(void))
{
    child process = child_start(body);
    child_finish(&process);
}

void refuse_call(long number, uint32_t bits, int error_number)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (uint32_t)error_number),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog program = {COUNT_OF(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        skip_because("this kernel has no seccomp filters");
}

void become_ordinary_user(void)
{
    if (geteuid() != 0)
        return;
    if (setgroups(0, NULL) != 0 || setgid(NOBODY) != 0 || setuid(NOBODY) != 0)
        skip_because("there is no other user to become");
    /* As exec would, for a program that this user started. */
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}
