/*
 * Names. A ring's entry in /dev/shm is the region itself, or a symbolic link that says where it
 * is: an absolute path for a file, or the title of a memfd that some process holds open.
 */
#pragma once

#include "lib/files.h"

#include <pixring.h>

#define MEMFD_TITLE_BYTES 64

int name_check(const char *name, pxr_error *error);
void name_generate(char name[PXR_MAX_NAME + 1]);
const char *entry_path(const char *name, char path[PATH_MAX]);

/* The same, valid to the end of the enclosing block. */
#define ENTRY_PATH(name) entry_path((name), (char[PATH_MAX]){0})

/* A title that no other memfd has, by which the users of one can be found. */
void memfd_title(char title[MEMFD_TITLE_BYTES]);

/* Open the region of a name, or return -1 with errno. `file` gets its path if it is a file. */
int entry_open(const char *name, char file[PATH_MAX]);

bool entry_exists(const char *name);

/* Whether the name stands for a ring on disk. */
bool entry_is_file(const char *name);

/* Whether the name stands for the region open as `fd`. */
bool entry_means(const char *name, int fd);

/* Make the entry of a file or a memfd. False with errno; EEXIST if the name is taken. */
bool entry_link(const char *name, const char *target);

/* Remove this user's link if the file or memfd behind it is gone. True if it was removed. */
bool entry_drop_dangling(const char *name);

/* Remove the entry, unless it has come to mean another ring than the one open as `fd`. */
void entry_unlink(const char *name, int fd);

bool entry_is_own(const char *name);

/* The next ring's name in an open SHM_FOLDER, or NULL. */
const char *entry_next(DIR *folder);

int fail_taken(const char *what, const char *text, pxr_error *error);
