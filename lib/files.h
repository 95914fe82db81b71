/* Whole reads and writes, and files that appear only once they are complete. */
#pragma once

#include "lib/descriptors.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All of these return -1 or false with errno set. A read past the end sets EBADMSG. */

bool file_read(int fd, void *data, size_t bytes, uint64_t offset);
bool file_write(int fd, const void *data, size_t bytes, uint64_t offset);

/* Read a small file as a string, without allocating. */
bool file_read_text(const char *path, char *text, size_t capacity);

/* A new open file description of the same file, which shares no lock or flag with `fd`. */
int file_reopen(int fd, int flags);

bool file_is_at(int fd, const char *path);

/* `path` made absolute, with its folder resolved. The file itself need not exist. */
bool path_resolve(const char *path, char resolved[PATH_MAX]);

/* The folder of a path, and the path of a descriptor. Valid to the end of the enclosing block. */
#define FOLDER_OF(path) path_folder((path), (char[PATH_MAX]){0})
#define FD_PATH(fd) fd_path((fd), (char[32]){0})
const char *path_folder(const char *path, char folder[PATH_MAX]);
const char *fd_path(int fd, char path[32]);

/* A private file (mode 0600) that has no name yet, where the file system allows that. */
typedef struct draft {
    int fd;
    char temporary[PATH_MAX + 32]; /* its hidden name, or "" */
} draft;

bool draft_open(draft *file, const char *path);

/* Give it the absolute `path` it was opened for. Without `replace`, EEXIST if taken. */
bool draft_publish(draft *file, const char *path, bool replace);

/* Make the name of the file at the absolute `path` survive a crash of the machine. */
bool folder_sync(const char *path);

void draft_close(draft *file);
