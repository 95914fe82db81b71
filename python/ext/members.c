#include "members.h"

#define AT(type, base, offset) (*(type *)((uintptr_t)(base) + (offset)))

/* Set a key, and give up the reference to `value`, which may be NULL after a failure. */
static void dict_take(PyObject **dict, const char *key, PyObject *value)
{
    if (!value || PyDict_SetItemString(*dict, key, value) < 0)
        Py_CLEAR(*dict);
    Py_XDECREF(value);
}

/* An enum's values are small numbers or single bits. */
static PyObject *enum_to_dict(namer name_of)
{
    PyObject *dict = PyDict_New();
    for (uint32_t value = 0; dict && value < 1U << 31; value = value < 32 ? value + 1 : 2 * value) {
        if (name_of(value))
            dict_take(&dict, name_of(value), PyLong_FromUnsignedLong(value));
    }
    return dict;
}

static PyObject *shape_to_tuple(const uint64_t *shape, uint32_t rank)
{
    PyObject *tuple = PyTuple_New(rank);
    for (uint32_t axis = 0; tuple && axis < rank; axis++) {
        PyObject *length = PyLong_FromUnsignedLongLong(shape[axis]);
        if (!length || PyTuple_SetItem(tuple, axis, length) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *get_member(const member *row, const void *from)
{
    switch (row->type) {
    case UINT32:
        return PyLong_FromUnsignedLong(AT(uint32_t, from, row->offset));
    case INT32:
        return PyLong_FromLong(AT(int32_t, from, row->offset));
    case UINT64:
        return PyLong_FromUnsignedLongLong(AT(uint64_t, from, row->offset));
    case INT64:
        return PyLong_FromLongLong(AT(int64_t, from, row->offset));
    case REAL:
        return PyFloat_FromDouble(AT(double, from, row->offset));
    case FLAG:
        return PyBool_FromLong(AT(uint32_t, from, row->offset));
    case NAMED:
        return text_from(row->name_of(AT(uint32_t, from, row->offset)));
    case SHAPE:
        return shape_to_tuple(&AT(uint64_t, from, row->offset),
                              AT(uint32_t, from, row->rank_offset));
    default:
        return text_from(AT(const char *, from, row->offset));
    }
}

/* Failures are left for the caller to find. Python has checked that a number fits. */
static void set_member(const member *row, PyObject *value, void *to)
{
    if (row->type == NAMED) {
        PyObject *numbers = enum_to_dict(row->name_of);
        PyObject *number = numbers ? PyObject_GetItem(numbers, value) : NULL;
        if (number)
            PyArg_Parse(number, "I", &AT(uint32_t, to, row->offset));
        Py_XDECREF(number);
        Py_XDECREF(numbers);
    } else if (row->type == SHAPE) {
        Py_ssize_t rank = PyTuple_Size(value);
        AT(uint32_t, to, row->rank_offset) = (uint32_t)rank;
        for (Py_ssize_t axis = 0; axis < Py_MIN(rank, PXR_MAX_RANK); axis++)
            PyArg_Parse(PyTuple_GetItem(value, axis), "K", &AT(uint64_t, to, row->offset) + axis);
    } else if (row->type == BYTES) {
        AT(const char *, to, row->offset) = PyBytes_AsString(value);
    } else {
        static const char *const formats[] = {
            [UINT32] = "I", [INT32] = "i", [UINT64] = "K", [INT64] = "L",
            [REAL] = "d",   [TEXT] = "z",  [FLAG] = "p"};
        PyArg_Parse(value, formats[row->type], &AT(char, to, row->offset));
    }
}

PyObject *members_to_dict(const member *table, const void *from)
{
    PyObject *dict = PyDict_New();
    for (const member *row = table; dict && row->name; row++)
        dict_take(&dict, row->name, get_member(row, from));
    return dict;
}

int members_from_dict(const member *table, PyObject *dict, void *to)
{
    PyObject *key, *value;
    for (Py_ssize_t at = 0; !PyErr_Occurred() && PyDict_Next(dict, &at, &key, &value);) {
        const member *row = table;
        while (row->name && PyUnicode_CompareWithASCIIString(key, row->name) != 0)
            row++;
        if (row->name)
            set_member(row, value, to);
        else
            PyErr_Format(PyExc_SystemError, "the library has no member %R", key);
    }
    return PyErr_Occurred() ? -1 : 0;
}

int add_members(PyObject *module, const char *name, const member *table)
{
    static const char *const type_names[SHAPE + 1] = {[UINT32] = "uint32",
                                                      [INT32] = "int32",
                                                      [UINT64] = "uint64",
                                                      [REAL] = "real",
                                                      [FLAG] = "flag"};
    PyObject *types = PyDict_New();
    for (const member *row = table; types && row->name; row++)
        dict_take(&types, row->name,
                  row->name_of ? enum_to_dict(row->name_of) : text_from(type_names[row->type]));
    return module_take(module, name, types);
}

int add_enum(PyObject *module, const char *name, namer name_of)
{
    return module_take(module, name, enum_to_dict(name_of));
}
