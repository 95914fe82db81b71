/*
 * Names. A ring's entry in /dev/shm is the region itself, or a symbolic link that says where it
 * is: an absolute path for a file, or the title of a memfd that some process holds open.
 */
#ifndef PXR_SHM_DIRECTORY_H
#define PXR_SHM_DIRECTORY_H

#include "lib/files.h"
#include "shm/layout.h"

#include <pixring.h>

#define MEMFD_TITLE_BYTES 64

int name_check(const char *name, pxr_error *error);
void name_generate(char name[PXR_MAX_NAME + 1]);
void entry_path(const char *name, char path[PATH_MAX]);

/* A title that no other memfd has, by which the users of one can be found. */
void memfd_title(char title[MEMFD_TITLE_BYTES]);

/* Open the region of a name, or return -1 with errno. `file` gets its path if it is a file. */
int entry_open(const char *name, char file[PATH_MAX]);

bool entry_exists(const char *name);

/* Whether the name stands for a ring on disk. */
bool entry_is_file(const char *name);

/* Whether the name stands for the region open as `fd`. */
bool entry_means(const char *name, int fd);

/* Like header_read(), and check that the region is whole. Free `schema` even after a failure. */
int header_read_region(int fd, const char *label, region_config *config, pxr_schema **schema,
                       region_layout *layout, pxr_error *error);

/* Make the entry of a file or a memfd. False with errno; EEXIST if the name is taken. */
bool entry_link(const char *name, const char *target);

/* Remove this user's link if the file or memfd behind it is gone. True if it was removed. */
bool entry_drop_dangling(const char *name);

/* Take the name from a kept file that nobody uses. The file stays, and opens by its path. */
bool entry_drop_idle_file(const char *name);

/* Set or clear an OFD lock on one byte, without waiting. */
bool byte_lock(int fd, uint64_t byte, short type);

/* Whether any other open file description holds the byte. */
bool byte_is_locked(int fd, uint64_t byte);

/* Whether others hold the byte, and would share it. */
bool byte_is_shared(int fd, uint64_t byte);

/*
 * If nobody uses the region open as `fd`, remove it, or mark it clean if it is kept. `name` and
 * `file` may be NULL. True if it was removed.
 */
bool entry_retire(int fd, const char *name, const char *file);

#endif
