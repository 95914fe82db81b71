/* What the machine and the process's cgroup have to give. */
#pragma once

#include <stdint.h>

#define SHM_FOLDER "/dev/shm"

/* Bytes that can be taken without swapping or the OOM killer. Does not allocate. */
uint64_t machine_available_memory(void);

/* Free bytes in the file system that holds `folder`; 0 if that cannot be told. */
uint64_t machine_free_space(const char *folder);

/* The same, but no more than the memory available if the file system is made of memory. */
uint64_t machine_room_in(const char *folder);

/* Differs after each reboot, and is 0, with errno set, only if it cannot be read just now. */
uint64_t machine_boot_id(void);
