/*
 * Contiguous arrays that are exact or small, numbers, dicts and tuples are handled here, with no
 * Python frame. Everything else, and every refusal, is left to the converter.
 */
#include "values.h"

#include <math.h>
#include <string.h>

#define QUICK_BYTES (256U << 10)
#define QUICK_CASTS 1024 /* numbers in an array: NumPy casts more than that sooner */
#define SCALARS 5 /* the targets after the fields: the reward, the priority and three flags */
#define BANKS 2   /* of pointers: a step may carry a second observation */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a cell's i64 holds narrower integers");

/* The converter has a plan for each of these names. */
static const struct {
    const char *name;
    bool second;   /* it goes into the second bank */
    bool optional; /* None leaves it out */
} input_kinds[INPUT_COUNT] = {
    [START] = {.name = "obs", .second = true},
    [ACTION] = {.name = "action"},
    [OBS] = {.name = "obs"},
    [REWARD] = {.name = "reward"},
    [TERMINATED] = {.name = "terminated"},
    [TRUNCATED] = {.name = "truncated"},
    [PRIORITY] = {.name = "priority", .optional = true},
    [MASK] = {.name = "mask", .optional = true},
    [EXTRAS] = {.name = "extras"},
    [FINAL] = {.name = "obs", .second = true, .optional = true},
};

typedef union cell {
    uint8_t u8;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} cell;

/* A schema's field or a scalar, with the converter's range of the integers that it holds. */
typedef struct target {
    pxr_field field;
    long long low, high;
    PyObject *dtype; /* NumPy's, which the converter keeps alive */
} target;

/* How a NumPy array begins. NumPy 1 and 2 compile this into every extension that uses them. */
typedef struct ndarray {
    PyObject ob_base;
    void *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} ndarray;

#define ALIGNED_AND_CONTIGUOUS 0x101

struct values {
    PyObject *converter;
    PyObject *array_type; /* whose instances are an ndarray, or None */
    /* A plan is a target's number, or (label, keys or None, plans). EXTRAS has a dict of plans. */
    PyObject *plans[INPUT_COUNT];
    Py_ssize_t numbers[INPUT_COUNT]; /* the plans that are numbers, and -1 for the others */
    size_t count;                    /* of the schema's fields */
    size_t stride;                   /* those and the scalars: the entries in one bank */
    target *targets;
    const void **pointers;
    cell *cells;
    void **casts; /* room for QUICK_CASTS numbers, once an entry has needed it */
    Py_buffer *views;
    size_t views_held;
    const char *prefix; /* to the name of what is being loaded, in a refusal */
};

static int describe(values *self, PyObject *targets, PyObject *plans)
{
    self->stride = (size_t)PyTuple_Size(targets);
    self->count = self->stride - SCALARS;
    self->targets = PyMem_Calloc(self->stride, sizeof *self->targets);
    self->pointers = PyMem_Calloc(BANKS * self->stride, sizeof *self->pointers);
    self->cells = PyMem_Calloc(BANKS * self->stride, sizeof *self->cells);
    self->views = PyMem_Calloc(BANKS * self->stride, sizeof *self->views);
    self->casts = PyMem_Calloc(BANKS * self->stride, sizeof *self->casts);
    if (!self->targets || !self->pointers || !self->cells || !self->views || !self->casts) {
        PyErr_NoMemory();
        return -1;
    }
    for (uint32_t i = 0; i < self->stride; i++) {
        target *each = &self->targets[i];
        PyObject *shape;
        if (!PyArg_ParseTuple(PyTuple_GetItem(targets, i), "ILLO!O", &each->field.dtype, &each->low,
                              &each->high, &PyTuple_Type, &shape, &each->dtype))
            return -1;
        each->field.rank = (uint32_t)Py_MIN(PyTuple_Size(shape), PXR_MAX_RANK);
        each->field.bytes = pxr_dtype_size(each->field.dtype);
        for (uint32_t axis = 0; axis < each->field.rank; axis++)
            each->field.bytes *= each->field.shape[axis] =
                PyLong_AsSize_t(PyTuple_GetItem(shape, axis));
    }
    for (int i = 0; i < INPUT_COUNT; i++) {
        if (!(self->plans[i] = PyMapping_GetItemString(plans, input_kinds[i].name)))
            return -1;
        self->numbers[i] = PyLong_Check(self->plans[i]) ? PyLong_AsSsize_t(self->plans[i]) : -1;
    }
    return 0;
}

values *values_new(PyObject *converter)
{
    values *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return (values *)PyErr_NoMemory();
    self->converter = Py_NewRef(converter);
    self->prefix = "";
    self->array_type = PyObject_GetAttrString(converter, "array_type");
    PyObject *targets = self->array_type ? PyObject_GetAttrString(converter, "ranges") : NULL;
    PyObject *plans = targets ? PyObject_GetAttrString(converter, "plans") : NULL;
    if (!plans || describe(self, targets, plans) < 0) {
        values_free(self);
        self = NULL;
    }
    Py_XDECREF(targets);
    Py_XDECREF(plans);
    return self;
}

int values_attach(handle *owner, PyObject *converter)
{
    if (owner->values) {
        PyErr_SetString(PyExc_TypeError, "this handle was opened before. Make a new one.");
        return -1;
    }
    return (owner->values = values_new(converter)) ? 0 : -1;
}

void values_free(values *self)
{
    if (!self)
        return;
    Py_DECREF(self->converter);
    Py_XDECREF(self->array_type);
    for (int i = 0; i < INPUT_COUNT; i++)
        Py_XDECREF(self->plans[i]);
    for (size_t i = 0; self->casts && i < BANKS * self->stride; i++)
        PyMem_Free(self->casts[i]);
    PyMem_Free(self->casts);
    PyMem_Free(self->targets);
    PyMem_Free(self->pointers);
    PyMem_Free(self->cells);
    PyMem_Free(self->views);
    PyMem_Free(self);
}

void values_release(values *self)
{
    while (self->views_held)
        PyBuffer_Release(&self->views[--self->views_held]);
    memset(self->pointers, 0, BANKS * self->stride * sizeof *self->pointers);
}

const void *const *values_fields(const values *self, enum input which)
{
    return self->pointers + input_kinds[which].second * self->stride;
}

const void *const *values_row(const values *self, enum input which, size_t row, const void **fields)
{
    const void *const *arrays = values_fields(self, which);
    for (size_t i = 0; i < self->count; i++)
        fields[i] = arrays[i] ? (const char *)arrays[i] + row * self->targets[i].field.bytes : NULL;
    return fields;
}

bool values_row_follows(const values *self, size_t row)
{
    for (size_t i = 0; i < self->count; i++) {
        const char *starts = values_fields(self, START)[i];
        const char *ends = values_fields(self, OBS)[i];
        size_t bytes = self->targets[i].field.bytes;
        if (starts && memcmp(starts + row * bytes, ends + (row - 1) * bytes, bytes) != 0)
            return false;
    }
    return true;
}

void values_point(values *self, size_t field, const void *value)
{
    self->pointers[field] = value;
}

const void *values_scalar(const values *self, enum input which)
{
    return self->pointers[self->numbers[which]];
}

bool values_are_quick(const values *self, pxr_ring *ring, size_t steps)
{
    pxr_ring_stats stats = {.size = sizeof stats};
    pxr_ring_get_stats(ring, &stats);
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->count; i++)
        bytes += self->targets[i].field.bytes;
    return stats.codec != PXR_CODEC_ZSTD && bytes * steps <= QUICK_BYTES;
}

/* ---- Numbers: a store returns false to leave the number to the converter ---- */

static bool store_integer(int64_t value, const target *to, cell *out)
{
    if (to->field.dtype == PXR_FLOAT32)
        out->f32 = (float)value;
    else if (to->field.dtype == PXR_FLOAT64)
        out->f64 = (double)value;
    else
        out->i64 = value;
    return value >= to->low && value <= to->high && to->field.dtype != PXR_FLOAT16 &&
           to->field.dtype != PXR_BFLOAT16;
}

static bool store_real(double value, const target *to, cell *out)
{
    if (to->field.dtype == PXR_FLOAT64) {
        out->f64 = value;
        return true;
    }
    if (to->field.dtype == PXR_FLOAT32) {
        out->f32 = (float)value;
        return !isinf(out->f32) || isinf(value);
    }
    return fabs(value) < 0x1p63 && (double)(int64_t)value == value &&
           store_integer((int64_t)value, to, out);
}

/* `in` is aligned. */
static bool store_element(const void *in, uint32_t from, const target *to, cell *out)
{
    switch (from) {
    case PXR_BOOL:
    case PXR_UINT8:
        return store_integer(*(const uint8_t *)in, to, out);
    case PXR_INT8:
        return store_integer(*(const int8_t *)in, to, out);
    case PXR_INT16:
        return store_integer(*(const int16_t *)in, to, out);
    case PXR_INT32:
        return store_integer(*(const int32_t *)in, to, out);
    case PXR_INT64:
        return store_integer(*(const int64_t *)in, to, out);
    case PXR_FLOAT32:
        return store_real(*(const float *)in, to, out);
    case PXR_FLOAT64:
        return store_real(*(const double *)in, to, out);
    default:
        return false;
    }
}

static bool store_number(PyObject *value, const target *to, cell *out)
{
    if (value == Py_False || value == Py_True)
        return store_integer(value == Py_True, to, out);
    if (PyFloat_CheckExact(value))
        return store_real(PyFloat_AsDouble(value), to, out);
    if (!PyLong_CheckExact(value))
        return false;
    int overflow;
    long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow && store_integer(integer, to, out);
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

static bool is_lone_number(const pxr_field *field)
{
    return field->bytes == pxr_dtype_size(field->dtype);
}

/* A lone number may come with or without axes of length 1. */
static bool has_shape(const Py_buffer *view, const pxr_field *field, Py_ssize_t rows)
{
    int leading = rows != NO_ROWS;
    if (is_lone_number(field)) {
        Py_ssize_t longest = 1;
        for (int axis = 0; axis < view->ndim; axis++)
            longest = Py_MAX(longest, view->shape[axis]);
        return longest == (leading ? rows : 1) && view->len == longest * view->itemsize;
    }
    if (view->ndim != (int)field->rank + leading || (leading && view->shape[0] != rows))
        return false;
    for (uint32_t axis = 0; axis < field->rank; axis++) {
        if ((uint64_t)view->shape[axis + leading] != field->shape[axis])
            return false;
    }
    return true;
}

static bool is_plain(const Py_buffer *view)
{
    return !((uintptr_t)view->buf & (uintptr_t)(view->itemsize - 1)) &&
           PyBuffer_IsContiguous(view, 'C');
}

/* False leaves the array to the converter. */
static bool store_array(values *self, size_t entry, const Py_buffer *view, const target *to)
{
    uint32_t from = dtype_of(view);
    size_t size = pxr_dtype_size(to->field.dtype);
    Py_ssize_t count = from ? view->len / view->itemsize : 0;
    if (!count || count > QUICK_CASTS)
        return false;
    /* Each store writes a whole cell. */
    if (!self->casts[entry])
        self->casts[entry] = PyMem_Malloc(QUICK_CASTS * size + sizeof(cell));
    uint8_t *out = self->casts[entry];
    for (Py_ssize_t i = 0; out && i < count; i++) {
        cell number = {.i64 = 0};
        if (!store_element((const char *)view->buf + i * view->itemsize, from, to, &number))
            return false;
        memcpy(out + (size_t)i * size, &number, sizeof number);
    }
    self->pointers[entry] = out;
    return out;
}

/* A view of the usual array, without the buffer protocol, for which NumPy allocates each time. */
static bool view_directly(const values *self, PyObject *value, const target *to, Py_ssize_t rows,
                          Py_buffer *view)
{
    const ndarray *array = (const ndarray *)value;
    if ((PyObject *)Py_TYPE(value) != self->array_type || array->dtype != to->dtype ||
        (array->flags & ALIGNED_AND_CONTIGUOUS) != ALIGNED_AND_CONTIGUOUS)
        return false;
    *view = (Py_buffer){.buf = array->data, .ndim = array->rank, .shape = array->shape};
    view->len = view->itemsize = (Py_ssize_t)pxr_dtype_size(to->field.dtype);
    for (int axis = 0; axis < array->rank; axis++)
        view->len *= array->shape[axis];
    /* An array's views hold only a reference, so this one is released like any other. */
    view->obj = has_shape(view, &to->field, rows) ? Py_NewRef(value) : NULL;
    return view->obj;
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

static int load_field(values *self, bool second, size_t index, PyObject *value, Py_ssize_t rows)
{
    if (index >= self->stride || self->views_held == BANKS * self->stride) {
        PyErr_SetString(PyExc_SystemError, "a plan does not match the ring's schema");
        return -1;
    }
    const target *to = &self->targets[index];
    const pxr_field *field = &to->field;
    size_t entry = second * self->stride + index;
    cell *number = &self->cells[entry];
    self->pointers[entry] = number;
    if (rows == NO_ROWS && is_lone_number(field) && store_number(value, to, number))
        return 0;

    Py_buffer *view = &self->views[self->views_held];
    if (view_directly(self, value, to, rows, view))
        return hold_view(self, entry, field, rows);
    if (PyObject_CheckBuffer(value) && !PyBytes_Check(value)) {
        if (PyObject_GetBuffer(value, view, PyBUF_RECORDS_RO) == 0) {
            bool fits = has_shape(view, field, rows) && is_plain(view);
            if (fits && dtype_of(view) == field->dtype)
                return hold_view(self, entry, field, rows);
            bool stored = fits && store_array(self, entry, view, to);
            PyBuffer_Release(view);
            if (stored)
                return 0;
        } else {
            PyErr_Clear();
        }
    }

    PyObject *array = PyObject_CallMethod(self->converter, "convert", "nOns", (Py_ssize_t)index,
                                          value, rows, self->prefix);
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
static int load_nest(values *self, bool second, PyObject *plan, PyObject *value, Py_ssize_t rows)
{
    if (PyLong_CheckExact(plan))
        return load_field(self, second, PyLong_AsSize_t(plan), value, rows);
    PyObject *plans = PyTuple_GetItem(plan, 2);
    Py_ssize_t count = plans ? PyTuple_Size(plans) : -1;
    if (count < 0)
        return -1;
    PyObject *children = plain_children(PyTuple_GetItem(plan, 1), count, value);
    if (!children && !PyErr_Occurred())
        children =
            PyObject_CallMethod(self->converter, "children", "OOs", plan, value, self->prefix);
    int code = children ? 0 : -1;
    for (Py_ssize_t i = 0; code == 0 && i < count; i++) {
        PyObject *child = PyTuple_GetItem(children, i);
        code = child ? load_nest(self, second, PyTuple_GetItem(plans, i), child, rows) : -1;
    }
    Py_XDECREF(children);
    return code;
}

int values_load_extra(values *self, PyObject *name, PyObject *value, Py_ssize_t rows)
{
    PyObject *plan = PyDict_GetItemWithError(self->plans[EXTRAS], name);
    if (plan)
        return load_nest(self, false, plan, value, rows);
    PyObject *known = PyErr_Occurred() ? NULL : PyDict_Keys(self->plans[EXTRAS]);
    if (known) {
        PyErr_Format(PyExc_TypeError,
                     "%R is neither a parameter nor one of this ring's extras, %R. Declare it in "
                     "Ring(extras=...), or leave it out.",
                     name, known);
        Py_DECREF(known);
    }
    return -1;
}

static int load_extras(values *self, PyObject *dict, Py_ssize_t rows)
{
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &name, &value);) {
        if (values_load_extra(self, name, value, rows) < 0)
            return -1;
    }
    return 0;
}

static bool is_loaded(const values *self, PyObject *plan)
{
    while (!PyLong_CheckExact(plan))
        plan = PyTuple_GetItem(PyTuple_GetItem(plan, 2), 0);
    return self->pointers[PyLong_AsSize_t(plan)];
}

int values_load_info(values *self, PyObject *info)
{
    PyObject *name, *plan;
    for (Py_ssize_t position = 0;
         PyDict_Check(info) && PyDict_Next(self->plans[EXTRAS], &position, &name, &plan);) {
        PyObject *value = is_loaded(self, plan) ? NULL : Py_XNewRef(PyDict_GetItem(info, name));
        int code = value ? load_nest(self, false, plan, value, NO_ROWS) : 0;
        Py_XDECREF(value);
        if (code < 0)
            return -1;
    }
    return 0;
}

int values_load(values *self, PyObject *const inputs[INPUT_COUNT], Py_ssize_t rows)
{
    for (int i = 0; i < INPUT_COUNT; i++) {
        if (!inputs[i] || (inputs[i] == Py_None && input_kinds[i].optional))
            continue;
        bool second = input_kinds[i].second;
        self->prefix = i == FINAL ? "final_" : i == OBS && inputs[START] ? "next_" : "";
        int code;
        if (self->numbers[i] >= 0)
            code = load_field(self, second, (size_t)self->numbers[i], inputs[i], rows);
        else if (i == EXTRAS)
            code = load_extras(self, inputs[i], rows);
        else
            code = load_nest(self, second, self->plans[i], inputs[i], rows);
        self->prefix = "";
        if (code < 0)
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
            hold_view(self, i, &self->targets[i].field, rows) < 0)
            return -1;
    }
    return 0;
}
