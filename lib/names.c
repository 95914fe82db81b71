/* The names of the public enums that have no table of their own. */
#include <pixring.h>

#define NAME_OF(value, ...) name_at((const char *[]){__VA_ARGS__, NULL}, (value))

static const char *name_at(const char *const *names, uint32_t value)
{
    while (value-- && *names)
        names++;
    return *names;
}

const char *pxr_role_name(uint32_t role)
{
    return NAME_OF(role, "obs", "action", "extra", "reward");
}

const char *pxr_mode_name(uint32_t mode)
{
    return NAME_OF(mode, "replay", "queue");
}

const char *pxr_backing_name(uint32_t backing)
{
    return NAME_OF(backing, "shm", "memfd", "file");
}

const char *pxr_edge_name(uint32_t edge)
{
    return NAME_OF(edge, "inside", "clamp", "zero");
}

const char *pxr_layout_name(uint32_t layout)
{
    return NAME_OF(layout, "departure", "arrival");
}

const char *pxr_autoreset_name(uint32_t autoreset)
{
    return NAME_OF(autoreset, "next_step", "same_step", "disabled");
}

const char *pxr_file_kind_name(uint32_t kind)
{
    return NAME_OF(kind, "snapshot", "picture", "plot", "other", "folder");
}
