#include "launcher/base/files.h"

#include "launcher/base/signals.h"
#include "launcher/base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

long_text expand_home(const char *path)
{
    int length = (int)strcspn(path, "/");
    const char *home = path[0] == '~' && length == 1 ? getenv("HOME") : NULL;
    if (path[0] == '~' && !(home && *home)) {
        const struct passwd *user = length == 1
                                        ? getpwuid(getuid())
                                        : getpwnam(format_text("%.*s", length - 1, path + 1).text);
        home = user ? user->pw_dir : NULL;
    }
    return home ? format_text("%s%s", home, path + length) : format_text("%s", path);
}

bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot + 1, extension) == 0;
}

const char *promised_format(const char *path)
{
    static const char *const known[] = {
        "apng",   "avif", "bmp",  "eps",  "gif",         "heic",     "ico", "jpeg", "jpg",
        "jxl",    "pdf",  "pgm",  "png",  "ppm",         "ps",       "svg", "svgz", "tga",
        "tif",    "tiff", "webp", "avi",  "mkv",         "mov",      "mp4", "webm", "csv",
        "h5",     "hdf5", "html", "json", "jsonl",       "mat",      "npy", "npz",  "parquet",
        "pickle", "pkl",  "pt",   "pth",  "safetensors", "tfrecord", "txt", "zarr", "7z",
        "bz2",    "gz",   "tar",  "tgz",  "xz",          "zip",      "zst"};
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (has_extension(path, known[i]))
            return known[i];
    }
    return NULL;
}

static int cannot_write(const char *path, pxr_error *error)
{
    return set_error(error, errno ? -errno : -EIO,
                     "cannot write %.512s: %s. Name a file in a writable folder with free space.",
                     path, strerror(errno));
}

int check_output(const char *path, uint32_t kind, bool force, pxr_error *error)
{
    static const char *const endings[][5] = {[PXR_FILE_SNAPSHOT] = {"pixring"},
                                             [PXR_FILE_PICTURE] = {"png", "jpg", "jpeg", "bmp"},
                                             [PXR_FILE_PLOT] = {"svg"}};
    const char *const *extensions = endings[kind];
    const char *const *match = extensions;
    while (*match && !has_extension(path, *match))
        match++;
    if (!*match && promised_format(path))
        return set_error(error, -EINVAL, "cannot write .%s files. End the name in .%s.",
                         promised_format(path), extensions[0]);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        errno = EISDIR;
    if (exists ? S_ISDIR(status.st_mode) : errno != ENOENT)
        return cannot_write(path, error);
    long_text copy = format_text("%s", path);
    bool in_place = exists && !S_ISREG(status.st_mode);
    if (access(in_place ? path : dirname(copy.text), W_OK))
        return cannot_write(path, error);
    return pxr_check_replace(path, kind, force, error);
}

/* `path` may be a pipe, whose reader is not waited for after a stop signal. */
static bool write_file(const char *path, int flags, const char *bytes, size_t size)
{
    flags |= O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | (stop_signal() ? O_NONBLOCK : 0);
    int fd = open(path, flags, 0666);
    if (fd < 0)
        return false;
    for (ssize_t count = 0; size && (count = write(fd, bytes, size)) > 0;) {
        bytes += count;
        size -= (size_t)count;
        if (stop_signal())
            fcntl(fd, F_SETFL, O_NONBLOCK);
    }
    /* A draft must be on disk before it takes the earlier file's place. */
    bool written = !size && (!(flags & O_EXCL) || fsync(fd) == 0 || errno == EINVAL);
    return close(fd) == 0 && written;
}

static int replace_with(const char *path, const void *bytes, size_t size, pxr_error *error)
{
    /* A rename would replace a link, pipe or device itself. */
    char target[PATH_MAX];
    if (realpath(path, target))
        path = target;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_file(path, O_TRUNC, bytes, size) ? 0 : cannot_write(path, error);

    long_text draft = format_text("%s.%s.tmp", path, unique_text().text);
    if (write_file(draft.text, O_EXCL, bytes, size) && rename(draft.text, path) == 0)
        return 0;
    int code = cannot_write(path, error);
    if (code != -EEXIST)
        unlink(draft.text);
    return code;
}

int replace_file(const char *path, bool (*produce)(FILE *, const void *), const void *subject,
                 pxr_error *error)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *file = allocated(open_memstream(&bytes, &size));
    bool produced = produce(file, subject) && !ferror(file);
    int code = fclose(file) == 0 && produced ? replace_with(path, bytes, size, error)
                                             : out_of_memory(error);
    free(bytes);
    return code;
}
