/* Mounts that only this process and its children see, and that vanish with them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Enter a new mount namespace, before starting any thread. False if the machine forbids it. */
bool sandbox_enter(void);

/* Cover `folder` with an empty tmpfs of this size. Only after sandbox_enter(). */
bool sandbox_mount(const char *folder, uint64_t bytes);

/* Replace a file's contents, or set a control of the kernel. */
bool put_bytes(const char *path, const void *data, uint64_t bytes);
__attribute__((format(printf, 2, 3))) bool put_text(const char *path, const char *format, ...);
