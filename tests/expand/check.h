/* cmocka, and what the suites of both back ends add to it. */
#pragma once

#include <errno.h>
#include <pixring.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

/* The exit status that CTest counts as a skip. */
#define SKIPPED 77

/* Call with `&error`, and show its message if the call fails. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        pxr_error error = {0};                                                                     \
        if ((call) != 0)                                                                           \
            fail_msg("%s: %s", #call, error.message);                                              \
    } while (0)

/* Name the GPU that the tests will use, or say why they are skipped. */
static inline int find_gpu(void)
{
    pxr_device_info info = {.size = sizeof info};
    pxr_error error;
    int status = pxr_probe_device(0, &info, &error);
    printf("%s%s\n", status ? "skipped: " : "GPU 0: ", status ? error.message : info.name);
    fflush(stdout);
    return status;
}
