/*
 * Exact contiguous arrays, numbers, dicts and tuples are handled here, with no Python frame.
 * Everything else, and every refusal, is left to the converter.
 */
#include "values.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define QUICK_BYTES (256U << 10)
#define FLOAT_EXACT (1LL << FLT_MANT_DIG)
#define DOUBLE_EXACT (1LL << DBL_MANT_DIG)

typedef union cell {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    uint64_t u64;
    int64_t i64;
    float f32;
    double f64;
} cell;

struct values {
    PyObject *convert, *children; /* the converter's methods */
    /* A plan is a field's number, or (label, keys or None, plans). `extras` maps names to plans. */
    PyObject *observation, *action, *extras;
    size_t count;  /* of the schema's fields */
    size_t stride; /* those and the scalars: the entries in one bank */
    pxr_field *fields;
    const void **pointers;
    cell *cells;
    Py_buffer *views;
    size_t views_held;
};

static values *values_create(const pxr_schema *schema, PyObject *converter)
{
    static const uint32_t scalar_dtypes[SCALAR_COUNT] = {PXR_FLOAT32, PXR_BOOL, PXR_BOOL,
                                                         PXR_FLOAT32, PXR_BOOL};
    values *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return (values *)PyErr_NoMemory();
    self->count = pxr_schema_count(schema);
    self->stride = self->count + SCALAR_COUNT;
    self->fields = PyMem_Calloc(self->stride, sizeof *self->fields);
    self->pointers = PyMem_Calloc(BANK_COUNT * self->stride, sizeof *self->pointers);
    self->cells = PyMem_Calloc(BANK_COUNT * self->stride, sizeof *self->cells);
    self->views = PyMem_Calloc(BANK_COUNT * self->stride, sizeof *self->views);
    if (!self->fields || !self->pointers || !self->cells || !self->views) {
        values_free(self);
        return (values *)PyErr_NoMemory();
    }
    for (uint32_t i = 0; i < self->count; i++) {
        self->fields[i].size = sizeof(pxr_field);
        pxr_schema_field(schema, i, &self->fields[i], NULL);
    }
    for (size_t i = 0; i < SCALAR_COUNT; i++) {
        self->fields[self->count + i].dtype = scalar_dtypes[i];
        self->fields[self->count + i].bytes = pxr_dtype_size(scalar_dtypes[i]);
    }
    self->convert = PyObject_GetAttrString(converter, "convert");
    self->children = self->convert ? PyObject_GetAttrString(converter, "children") : NULL;
    self->observation = self->children ? PyObject_GetAttrString(converter, "observation") : NULL;
    self->action = self->observation ? PyObject_GetAttrString(converter, "action") : NULL;
    self->extras = self->action ? PyObject_GetAttrString(converter, "extras") : NULL;
    if (self->extras)
        return self;
    values_free(self);
    return NULL;
}

int values_attach(handle *owner, handle *ring, PyObject *converter)
{
    if (owner->values) {
        PyErr_SetString(PyExc_TypeError, "this handle was opened before. Make a new one.");
        return -1;
    }
    owner->values = values_create(pxr_ring_schema(ring->pointer), converter);
    return owner->values ? 0 : -1;
}

void values_free(values *self)
{
    if (!self)
        return;
    Py_XDECREF(self->convert);
    Py_XDECREF(self->children);
    Py_XDECREF(self->observation);
    Py_XDECREF(self->action);
    Py_XDECREF(self->extras);
    PyMem_Free(self->fields);
    PyMem_Free(self->pointers);
    PyMem_Free(self->cells);
    PyMem_Free(self->views);
    PyMem_Free(self);
}

void values_release(values *self)
{
    while (self->views_held)
        PyBuffer_Release(&self->views[--self->views_held]);
    memset(self->pointers, 0, BANK_COUNT * self->stride * sizeof *self->pointers);
}

const void *const *values_pointers(const values *self, enum bank bank)
{
    return self->pointers + bank * self->stride;
}

const void *values_scalar(const values *self, enum scalar which)
{
    return self->pointers[self->count + which];
}

bool values_are_quick(const values *self, pxr_ring *ring, size_t steps)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring, &stats);
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->count; i++)
        bytes += self->fields[i].bytes;
    return stats.codec != PXR_CODEC_ZSTD && bytes * steps <= QUICK_BYTES;
}

/* ---- Numbers: each store returns false unless it is sure that the dtype holds the value ---- */

static bool store_integer(int64_t value, uint32_t dtype, cell *out)
{
    switch (dtype) {
    case PXR_BOOL:
        return (out->u8 = value != 0) == value;
    case PXR_UINT8:
        return (out->u8 = (uint8_t)value) == value;
    case PXR_INT8:
        out->i8 = (int8_t)value;
        return value >= INT8_MIN && value <= INT8_MAX;
    case PXR_UINT16:
        return (out->u16 = (uint16_t)value) == value;
    case PXR_INT16:
        return (out->i16 = (int16_t)value) == value;
    case PXR_UINT32:
        return (out->u32 = (uint32_t)value) == value;
    case PXR_INT32:
        return (out->i32 = (int32_t)value) == value;
    case PXR_UINT64:
    case PXR_INT64:
        out->i64 = value;
        return value >= 0 || dtype == PXR_INT64;
    case PXR_FLOAT32:
        out->f32 = (float)value;
        return value >= -FLOAT_EXACT && value <= FLOAT_EXACT;
    case PXR_FLOAT64:
        out->f64 = (double)value;
        return value >= -DOUBLE_EXACT && value <= DOUBLE_EXACT;
    default:
        return false;
    }
}

static bool store_real(double value, uint32_t dtype, cell *out)
{
    if (dtype == PXR_FLOAT64) {
        out->f64 = value;
        return true;
    }
    if (dtype == PXR_FLOAT32) {
        if (isfinite(value) && fabs(value) > FLT_MAX)
            return false;
        out->f32 = (float)value;
        return true;
    }
    return fabs(value) <= (double)DOUBLE_EXACT && (double)(int64_t)value == value &&
           store_integer((int64_t)value, dtype, out);
}

static bool store_element(const Py_buffer *view, uint32_t from, uint32_t dtype, cell *out)
{
    cell in = {.u64 = 0};
    memcpy(&in, view->buf, pxr_dtype_size(from));
    switch (from) {
    case PXR_BOOL:
    case PXR_UINT8:
        return store_integer(in.u8, dtype, out);
    case PXR_INT8:
        return store_integer(in.i8, dtype, out);
    case PXR_INT16:
        return store_integer(in.i16, dtype, out);
    case PXR_INT32:
        return store_integer(in.i32, dtype, out);
    case PXR_INT64:
        return store_integer(in.i64, dtype, out);
    case PXR_FLOAT32:
        return store_real(in.f32, dtype, out);
    case PXR_FLOAT64:
        return store_real(in.f64, dtype, out);
    default:
        return false;
    }
}

static bool store_number(PyObject *value, uint32_t dtype, cell *out)
{
    if (value == Py_False || value == Py_True)
        return store_integer(value == Py_True, dtype, out);
    if (PyFloat_CheckExact(value))
        return store_real(PyFloat_AsDouble(value), dtype, out);
    if (!PyLong_CheckExact(value))
        return false;
    int overflow;
    long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && store_integer(integer, dtype, out);
}

/* ---- Arrays ---- */

/* The dtype of a buffer of plain native numbers, or 0. */
static uint32_t dtype_of(const Py_buffer *view)
{
    static const uint8_t by_letter[128] = {
        ['?'] = PXR_BOOL,
        ['B'] = PXR_UINT8,
        ['b'] = PXR_INT8,
        ['H'] = PXR_UINT16,
        ['h'] = PXR_INT16,
        ['I'] = PXR_UINT32,
        ['i'] = PXR_INT32,
        ['L'] = sizeof(long) == 8 ? PXR_UINT64 : PXR_UINT32,
        ['l'] = sizeof(long) == 8 ? PXR_INT64 : PXR_INT32,
        ['Q'] = PXR_UINT64,
        ['q'] = PXR_INT64,
        ['e'] = PXR_FLOAT16,
        ['f'] = PXR_FLOAT32,
        ['d'] = PXR_FLOAT64,
    };
    const unsigned char *format = (const unsigned char *)view->format;
    if (!format || !format[0] || format[1] || format[0] >= sizeof by_letter)
        return 0;
    return by_letter[format[0]];
}

static bool is_exact(const Py_buffer *view, const pxr_field *field, Py_ssize_t rows)
{
    int leading = rows != NO_ROWS;
    if (dtype_of(view) != field->dtype || view->ndim != (int)field->rank + leading ||
        (leading && view->shape[0] != rows))
        return false;
    for (uint32_t axis = 0; axis < field->rank; axis++) {
        if ((uint64_t)view->shape[axis + leading] != field->shape[axis])
            return false;
    }
    return !((uintptr_t)view->buf & (uintptr_t)(view->itemsize - 1)) &&
           PyBuffer_IsContiguous(view, 'C');
}

/* Keep the newest view, which must hold exactly this field, until values_release(). */
static int hold_view(values *self, size_t entry, const pxr_field *field, Py_ssize_t rows)
{
    Py_buffer *view = &self->views[self->views_held++];
    self->pointers[entry] = view->buf;
    if ((uint64_t)view->len == field->bytes * (uint64_t)(rows == NO_ROWS ? 1 : rows))
        return 0;
    PyErr_SetString(PyExc_SystemError, "an array does not have the size of its field");
    return -1;
}

static int load_field(values *self, enum bank bank, size_t index, PyObject *value, Py_ssize_t rows)
{
    if (index >= self->stride || self->views_held == BANK_COUNT * self->stride) {
        PyErr_SetString(PyExc_SystemError, "a plan does not match the ring's schema");
        return -1;
    }
    const pxr_field *field = &self->fields[index];
    size_t entry = bank * self->stride + index;
    cell *number = &self->cells[entry];
    bool single = rows == NO_ROWS && field->bytes == pxr_dtype_size(field->dtype);
    self->pointers[entry] = number;
    if (single && store_number(value, field->dtype, number))
        return 0;

    Py_buffer *view = &self->views[self->views_held];
    if (PyObject_CheckBuffer(value) && !PyBytes_Check(value)) {
        if (PyObject_GetBuffer(value, view, PyBUF_RECORDS_RO) == 0) {
            if (is_exact(view, field, rows))
                return hold_view(self, entry, field, rows);
            bool stored = single && view->len == view->itemsize &&
                          store_element(view, dtype_of(view), field->dtype, number);
            PyBuffer_Release(view);
            if (stored)
                return 0;
        } else {
            PyErr_Clear();
        }
    }

    PyObject *array = PyObject_CallFunction(self->convert, "nOn", (Py_ssize_t)index, value, rows);
    int code = array ? PyObject_GetBuffer(array, view, PyBUF_SIMPLE) : -1;
    Py_XDECREF(array);
    return code < 0 ? -1 : hold_view(self, entry, field, rows);
}

/* ---- Nests ---- */

/* The children of a dict or tuple in the plan's order, or NULL if it is not plainly the plan's. */
static PyObject *plain_children(PyObject *keys, Py_ssize_t count, PyObject *value)
{
    if (keys == Py_None)
        return PyTuple_Check(value) && PyTuple_Size(value) == count ? Py_NewRef(value) : NULL;
    if (!PyDict_Check(value) || PyDict_Size(value) != count)
        return NULL;
    PyObject *children = PyTuple_New(count);
    for (Py_ssize_t i = 0; children && i < count; i++) {
        PyObject *child = PyDict_GetItemWithError(value, PyTuple_GetItem(keys, i));
        if (!child || PyTuple_SetItem(children, i, Py_NewRef(child)) < 0)
            Py_CLEAR(children);
    }
    return children;
}

/* Python limits the depth of plans, and with it this recursion. */
static int load_nest(values *self, enum bank bank, PyObject *plan, PyObject *value, Py_ssize_t rows)
{
    if (PyLong_CheckExact(plan))
        return load_field(self, bank, PyLong_AsSize_t(plan), value, rows);
    PyObject *plans = PyTuple_GetItem(plan, 2);
    Py_ssize_t count = plans ? PyTuple_Size(plans) : -1;
    if (count < 0)
        return -1;
    PyObject *children = plain_children(PyTuple_GetItem(plan, 1), count, value);
    if (!children && !PyErr_Occurred())
        children = PyObject_CallFunction(self->children, "OO", plan, value);
    int code = children ? 0 : -1;
    for (Py_ssize_t i = 0; code == 0 && i < count; i++) {
        PyObject *child = PyTuple_GetItem(children, i);
        code = child ? load_nest(self, bank, PyTuple_GetItem(plans, i), child, rows) : -1;
    }
    Py_XDECREF(children);
    return code;
}

int values_load_observation(values *self, enum bank bank, PyObject *value, Py_ssize_t rows)
{
    return load_nest(self, bank, self->observation, value, rows);
}

int values_load_action(values *self, PyObject *value, Py_ssize_t rows)
{
    return load_nest(self, BANK_MAIN, self->action, value, rows);
}

int values_load_scalar(values *self, enum scalar which, PyObject *value, Py_ssize_t rows)
{
    return load_field(self, BANK_MAIN, self->count + which, value, rows);
}

int values_load_extra(values *self, PyObject *name, PyObject *value, Py_ssize_t rows)
{
    PyObject *plan = PyDict_GetItemWithError(self->extras, name);
    if (plan)
        return load_nest(self, BANK_MAIN, plan, value, rows);
    PyObject *known = PyErr_Occurred() ? NULL : PyDict_Keys(self->extras);
    if (known) {
        PyErr_Format(PyExc_TypeError,
                     "%R is neither a parameter nor one of this ring's extras, %R. Declare it in "
                     "Ring(extras=...), or leave it out.",
                     name, known);
        Py_DECREF(known);
    }
    return -1;
}

int values_load_extras(values *self, PyObject *dict, Py_ssize_t rows)
{
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);) {
        if (values_load_extra(self, name, value, rows) < 0)
            return -1;
    }
    return 0;
}

int values_load_outputs(values *self, PyObject *arrays, Py_ssize_t rows)
{
    for (size_t i = 0; i < self->count; i++) {
        PyObject *array = PyList_GetItem(arrays, (Py_ssize_t)i);
        if (array == Py_None)
            continue;
        if (!array ||
            PyObject_GetBuffer(array, &self->views[self->views_held], PyBUF_WRITABLE) < 0 ||
            hold_view(self, i, &self->fields[i], rows) < 0)
            return -1;
    }
    return 0;
}
