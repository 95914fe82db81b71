/* The one rule for what an output may replace. */
#include "lib/error.h"
#include "lib/files.h"
#include "shm/format/snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIGNATURE_BYTES 10

/* How files of each kind start. A ? stands for any byte. */
static const struct {
    uint32_t kind;
    uint32_t length;
    char bytes[SIGNATURE_BYTES + 1];
} signatures[] = {
    {PXR_FILE_SNAPSHOT, MAGIC_BYTES, SNAPSHOT_MAGIC},
    {PXR_FILE_PICTURE, 8, "\x89PNG\r\n\x1a\n"},
    {PXR_FILE_PICTURE, 3, "\xff\xd8\xff"},
    {PXR_FILE_PICTURE, 10, "BM????\0\0\0\0"},
    {PXR_FILE_PLOT, 5, "<svg "},
};

static bool is_of_kind(const char *path, uint32_t kind)
{
    int fd = file_open(path, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool found = false;
    for (size_t i = 0; !found && i < sizeof signatures / sizeof *signatures; i++) {
        char start[SIGNATURE_BYTES];
        found = signatures[i].kind == kind && file_read(fd, start, signatures[i].length, 0);
        for (size_t at = 0; found && at < signatures[i].length; at++)
            found = signatures[i].bytes[at] == '?' || signatures[i].bytes[at] == start[at];
    }
    close(fd);
    return found;
}

static bool is_empty_folder(const char *path)
{
    DIR *folder = folder_open(path);
    if (!folder)
        return false;
    const struct dirent *each;
    do
        each = readdir(folder);
    while (each && (strcmp(each->d_name, ".") == 0 || strcmp(each->d_name, "..") == 0));
    bool is_empty = !each;
    closedir(folder);
    return is_empty;
}

static int refuse(const char *path, const char *what, const char *kind, pxr_error *error)
{
    return fail(error, -EEXIST,
                "\"%.300s\" exists, and is %s%s. Choose another name, or replace it with "
                "force=True (--force on the command line).",
                path, what, kind);
}

int pxr_check_replace(const char *path, uint32_t kind, int force, pxr_error *error)
{
    struct stat facts;
    if (!path || !pxr_file_kind_name(kind))
        return fail(error, -EINVAL, "an output needs a path, and a value of enum pxr_file_kind.");
    /* If the path is of no use, writing to it says why. */
    if (stat(path, &facts) != 0)
        return force || lstat(path, &facts) != 0 ? 0 : refuse(path, "a broken link", "", error);
    if (kind == PXR_FILE_FOLDER) {
        if (!S_ISDIR(facts.st_mode))
            return fail(error, -EEXIST,
                        "\"%.300s\" exists, and is not a folder. Choose another name.", path);
        return force || is_empty_folder(path) ? 0 : refuse(path, "not empty", "", error);
    }
    if (!S_ISREG(facts.st_mode)) {
        if (!S_ISDIR(facts.st_mode) && (kind == PXR_FILE_PICTURE || kind == PXR_FILE_PLOT))
            return 0;
        return fail(error, -EISDIR, "\"%.300s\" is a folder or a device. Save to a file's path.",
                    path);
    }
    if (force || facts.st_size == 0 || is_of_kind(path, kind))
        return 0;
    return kind == PXR_FILE_OTHER ? refuse(path, "not empty", "", error)
                                  : refuse(path, "not a ", pxr_file_kind_name(kind), error);
}
