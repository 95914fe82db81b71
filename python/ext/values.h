/* From Python's nested values to the array of pointers that the library takes. */
#pragma once

#include "core.h"

/* `rows` for a value that has no leading axis. */
#define NO_ROWS (-1)

/* What a call may carry, in the order of loading. START and FINAL are second observations. */
enum input {
    START,
    ACTION,
    OBS,
    REWARD,
    TERMINATED,
    TRUNCATED,
    PRIORITY,
    MASK,
    EXTRAS,
    FINAL,
    INPUT_COUNT
};

typedef struct values values;

/* `converter` is a pixring.values._convert.Converter. Attaching gives a new handle its values. */
values *values_new(PyObject *converter);
int values_attach(handle *owner, PyObject *converter);
void values_free(values *self);

/*
 * These raise and return -1 for bad input. What they load is valid until values_release().
 * `inputs` has NULL for what the call does not carry.
 */
int values_load(values *self, PyObject *const inputs[INPUT_COUNT], Py_ssize_t rows);
int values_load_extra(values *self, PyObject *name, PyObject *value, Py_ssize_t rows);

/* Load from a step's info, if that is a dict, each extra that is not loaded yet. */
int values_load_info(values *self, PyObject *info);

/* Use memory that holds exactly this field. */
void values_point(values *self, size_t field, const void *value);

/* Point at a list of arrays to be filled, one or None for each field. */
int values_load_outputs(values *self, PyObject *arrays, Py_ssize_t rows);

/* One pointer for each field, NULL where nothing was loaded. OBS, ACTION and EXTRAS share theirs.
 */
const void *const *values_fields(const values *self, enum input which);

/* The same for one row of arrays that have several. `fields` has room for the schema's. */
const void *const *values_row(const values *self, enum input which, size_t row,
                              const void **fields);

/* Whether this row starts from the observation that the one before led to. */
bool values_row_follows(const values *self, size_t row);

/* A number or flag, or one for each row. NULL if it was not loaded. */
const void *values_scalar(const values *self, enum input which);

void values_release(values *self);

/* Whether storing this many steps is so brief that releasing the GIL would cost more. */
bool values_are_quick(const values *self, pxr_ring *ring, size_t steps);
