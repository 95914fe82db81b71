#include "lib/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* No public struct comes near this, so a larger size is uninitialised memory. */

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
