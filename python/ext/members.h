/* The library's structs cross as dicts, by a table with a row for each member. */
#pragma once

#include "core.h"

enum member_type { UINT32, INT32, UINT64, INT64, REAL, TEXT, BYTES, FLAG, NAMED, SHAPE };

/* The name of an enum's value, or NULL. */
typedef const char *(*namer)(uint32_t value);

/* A table ends with a row that has no name. */
typedef struct member {
    const char *name;
    size_t offset;
    enum member_type type;
    namer name_of;      /* for NAMED */
    size_t rank_offset; /* for SHAPE */
} member;

/* clang-format off */
#define TYPE_OF(value) _Generic(value, uint32_t: UINT32, int32_t: INT32, uint64_t: UINT64, \
                                int64_t: INT64, double: REAL, const char *: TEXT)
#define MEMBER_AS(of, key, ...) {.name = #key, .offset = offsetof(of, key), .type = __VA_ARGS__}
/* clang-format on */
#define MEMBER(of, key) MEMBER_AS(of, key, TYPE_OF(((of *)0)->key))
#define ENUM_MEMBER(of, key, names) MEMBER_AS(of, key, NAMED, .name_of = (names))
#define SHAPE_MEMBER(of) MEMBER_AS(of, shape, SHAPE, .rank_offset = offsetof(of, rank))

PyObject *members_to_dict(const member *table, const void *from);

/* Set the members that `dict` names. Text and bytes are borrowed from it. */
int members_from_dict(const member *table, PyObject *dict, void *to);

/* Give Python, which checks options by them, each member's type or its enum. */
int add_members(PyObject *module, const char *name, const member *table);

/* Give Python a dict from an enum's names to its values. */
int add_enum(PyObject *module, const char *name, namer name_of);

/* ---- ring.c ---- */

/* Apply a dict of options, and a list of (field, dict) for pxr_set_storage(), given as a pair. */
int settings_from_python(PyObject *settings, pxr_schema *schema, pxr_ring_options *options);
