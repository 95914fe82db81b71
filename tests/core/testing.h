/* cmocka, and assertions that show a failure's message. */
#pragma once

#include "tests/core/script.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* For the main thread's calls. */
static __attribute__((unused)) pxr_error error;

#define assert_status(call, expected)                                                              \
    do {                                                                                           \
        int status_ = (call);                                                                      \
        if (status_ != (expected))                                                                 \
            fail_msg("%s gave %d: %s", #call, status_, status_ ? error.message : "");              \
    } while (0)

#define assert_ok(call) assert_status(call, 0)

#define assert_says(text)                                                                          \
    do {                                                                                           \
        if (!strstr(error.message, (text)))                                                        \
            fail_msg("\"%s\" is not in: %s", (text), error.message);                               \
    } while (0)

#define TEST(name) static void name(__attribute__((unused)) void **state)
