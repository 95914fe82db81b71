/* The module itself, and small helpers for crossing between C and Python. */
#include "core.h"

#include <string.h>

static PyObject *exception_for;

PyObject *text_from(const char *text)
{
    if (!text)
        return Py_NewRef(Py_None);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *raise_error(int code, const pxr_error *error)
{
    PyObject *exception =
        PyObject_CallFunction(exception_for, "iN", -code, text_from(error->message));
    if (exception) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_DECREF(exception);
    }
    return NULL;
}

PyObject *none_or_raise(int code, const pxr_error *error)
{
    return code < 0 ? raise_error(code, error) : Py_NewRef(Py_None);
}

int list_take(PyObject *list, PyObject *item)
{
    int code = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return code;
}

int array_memory(PyObject *array, bool writable, void **memory, size_t *bytes)
{
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) < 0)
        return -1;
    *memory = view.buf;
    *bytes = (size_t)view.len;
    PyBuffer_Release(&view);
    return 0;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec, PyTypeObject *base)
{
    /* The reference is kept, because static variables point to the type. */
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpecWithBases(spec, (PyObject *)base);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

void free_instance(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *parse_with(int (*parse)(const char *, uint64_t *, pxr_error *), PyObject *argument)
{
    const char *text;
    uint64_t number;
    pxr_error error;
    if (!PyArg_Parse(argument, "s", &text))
        return NULL;
    int code = parse(text, &number, &error);
    return code < 0 ? raise_error(code, &error) : PyLong_FromUnsignedLongLong(number);
}

static PyObject *parse_size(PyObject *Py_UNUSED(module), PyObject *text)
{
    return parse_with(pxr_parse_size, text);
}

static PyObject *parse_count(PyObject *Py_UNUSED(module), PyObject *text)
{
    return parse_with(pxr_parse_count, text);
}

static PyObject *format_size(PyObject *Py_UNUSED(module), PyObject *argument)
{
    unsigned long long bytes;
    char text[16];
    return PyArg_Parse(argument, "K", &bytes) ? text_from(pxr_format_size(bytes, text)) : NULL;
}

static PyObject *part_name(PyObject *Py_UNUSED(module), PyObject *argument)
{
    unsigned part;
    return PyArg_Parse(argument, "I", &part) ? text_from(pxr_part_name(part)) : NULL;
}

static PyObject *dtype_name(PyObject *Py_UNUSED(module), PyObject *argument)
{
    unsigned dtype;
    return PyArg_Parse(argument, "I", &dtype) ? text_from(pxr_dtype_name(dtype)) : NULL;
}

static PyMethodDef functions[] = {
    {"parse_size", parse_size, METH_O, NULL},   {"parse_count", parse_count, METH_O, NULL},
    {"format_size", format_size, METH_O, NULL}, {"part_name", part_name, METH_O, NULL},
    {"dtype_name", dtype_name, METH_O, NULL},   {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "pixring._core",
    .m_doc = "The private binding of pixring.h.",
    .m_size = -1,
    .m_methods = functions,
};

static int add_constants(PyObject *module)
{
    static const struct {
        const char *name;
        long long value;
    } constants[] = {
        {"MAX_FIELDS", PXR_MAX_FIELDS},
        {"MAX_FIELD_NAME", PXR_MAX_FIELD_NAME},
        {"MAX_WEIGHTS_VERSION", PXR_MAX_WEIGHTS_VERSION},
        {"HOST", PXR_HOST},
    };
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
        PyObject *value = PyLong_FromLongLong(constants[i].value);
        int code = PyModule_AddObjectRef(module, constants[i].name, value);
        Py_XDECREF(value);
        if (code < 0)
            return -1;
    }
    return PyModule_AddStringConstant(module, "VERSION", pxr_version());
}

PyMODINIT_FUNC PyInit__core(void)
{
    static int (*const parts[])(PyObject *) = {
        add_constants, add_handle, add_wait,          add_schema, add_ring,
        add_transfers, add_writer, add_vector_writer, add_loader, add_pool,
    };
    PyObject *errors = PyImport_ImportModule("pixring._errors");
    exception_for = errors ? PyObject_GetAttrString(errors, "exception_for") : NULL;
    Py_XDECREF(errors);
    PyObject *module = exception_for ? PyModule_Create(&definition) : NULL;
    for (size_t i = 0; module && i < sizeof parts / sizeof *parts; i++) {
        if (parts[i](module) < 0)
            Py_CLEAR(module);
    }
    return module;
}
