/*
 * Opening files without ever getting descriptor 0, 1 or 2. In a process that started with one of
 * those closed, whatever it printed would otherwise land in our file.
 */
#pragma once

#include <dirent.h>

/*
 * Occupy those of the three that are closed, around a call that opens descriptors of its own.
 * Reads and writes on them go on failing meanwhile. Unplugging keeps errno.
 */
unsigned standard_descriptors_plug(void);
void standard_descriptors_unplug(unsigned plugged);

/* These are close-on-exec, and fail with errno set. A file that is created gets mode 0600. */
int file_open(const char *path, int flags);
int file_open_in(int folder, const char *path, int flags);
int memfd_open(const char *title);
DIR *folder_open(const char *path);
