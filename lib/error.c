#include "lib/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* No public struct comes near this, so a larger size is uninitialised memory. */
#define STRUCT_SIZE_LIMIT 4096

const char *pxr_version(void)
{
    return PXR_VERSION;
}

void error_format(pxr_error *error, int code, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

static const char *remedy_for(int number)
{
    switch (number) {
    case EACCES:
    case EPERM:
        return " Check its owner and permissions: rings and snapshots are private to one user.";
    case EMFILE:
        return " Close some files, or raise the limit with ulimit -n.";
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return " Free some space there, or choose another place.";
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
        return " Check the path.";
    default:
        return "";
    }
}

int fail_errno(pxr_error *error, const char *format, ...)
{
    int number = errno ? errno : EIO;
    char what[sizeof error->message];
    char reason[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return fail(error, -number, "%s: %s.%s", what, strerror_r(number, reason, sizeof reason),
                remedy_for(number));
}

int struct_import(void *defaults, size_t size, const void *given, const char *name,
                  pxr_error *error)
{
    uint32_t given_size = 0;
    if (given)
        memcpy(&given_size, given, sizeof given_size);
    if (given_size < 2 * sizeof given_size || given_size > STRUCT_SIZE_LIMIT)
        return fail(error, -EINVAL, "%s is NULL or has no size. Start it from its _INIT macro.",
                    name);
    for (size_t i = size; i < given_size; i++) {
        if (((const uint8_t *)given)[i])
            return fail(error, -EINVAL,
                        "%s sets an option that pixring " PXR_VERSION " lacks. Upgrade pixring.",
                        name);
    }
    memcpy(defaults, given, given_size < size ? given_size : size);
    return 0;
}

void struct_export(void *wanted, const void *full, size_t size)
{
    uint32_t room;
    memcpy(&room, wanted, sizeof room);
    if (room > sizeof room)
        memcpy((uint8_t *)wanted + sizeof room, (const uint8_t *)full + sizeof room,
               (room < size ? room : size) - sizeof room);
}
