/* The module itself, and small helpers for crossing between C and Python. */
#include "members.h"

#include <string.h>

PyObject *errors_module;

PyObject *text_from(const char *text)
{
    if (!text)
        return Py_NewRef(Py_None);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *raise_error(int code, const pxr_error *error)
{
    PyObject *exception =
        PyObject_CallMethod(errors_module, "exception_for", "iN", -code, text_from(error->message));
    if (exception) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_DECREF(exception);
    }
    return NULL;
}

int check(int code, const pxr_error *error)
{
    if (code < 0)
        raise_error(code, error);
    return code < 0 ? -1 : 0;
}

PyObject *none_unless(int failed)
{
    return failed ? NULL : Py_NewRef(Py_None);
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

int module_take(PyObject *module, const char *name, PyObject *value)
{
    int code = PyModule_AddObjectRef(module, name, value);
    Py_XDECREF(value);
    return code;
}

PyTypeObject *add_type(PyObject *module, const char *name, int bytes, PyTypeObject *base,
                       PyType_Slot *slots)
{
    PyType_Spec spec = {name, bytes, 0, Py_TPFLAGS_BASETYPE, slots};
    /* The reference is kept, because static variables point to the type. */
    PyObject *type = PyErr_Occurred() ? NULL : PyType_FromSpecWithBases(&spec, (PyObject *)base);
    return type && PyModule_AddType(module, (PyTypeObject *)type) == 0 ? (PyTypeObject *)type
                                                                       : NULL;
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

static PyMethodDef functions[] = {
    {"parse_size", parse_size, METH_O, NULL},
    {"parse_count", parse_count, METH_O, NULL},
    {"format_size", format_size, METH_O, NULL},
    {NULL, NULL, 0, NULL},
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
    bool failed =
        add_enum(module, "DTYPES", pxr_dtype_name) || add_enum(module, "PARTS", pxr_part_name) ||
        add_enum(module, "AUTORESETS", pxr_autoreset_name) ||
        PyModule_AddIntConstant(module, "MAX_FIELDS", PXR_MAX_FIELDS) ||
        PyModule_AddIntConstant(module, "MAX_FIELD_NAME", PXR_MAX_FIELD_NAME) ||
        PyModule_AddIntConstant(module, "MAX_METADATA", PXR_MAX_METADATA) ||
        PyModule_AddIntConstant(module, "HOST", PXR_HOST) ||
        module_take(module, "MAX_WEIGHTS_VERSION", PyLong_FromLongLong(PXR_MAX_WEIGHTS_VERSION));
    return failed ? -1 : PyModule_AddStringConstant(module, "VERSION", pxr_version());
}

PyMODINIT_FUNC PyInit__core(void)
{
    static int (*const parts[])(PyObject *) = {
        add_constants, add_handle, add_schema,  add_ring,  add_transfers,  add_writers,
        add_loader,    add_pool,   add_process, add_board, add_dispatcher, add_stepper};
    errors_module = PyImport_ImportModule("pixring._errors");
    PyObject *module = errors_module ? PyModule_Create(&definition) : NULL;
    for (size_t i = 0; module && i < sizeof parts / sizeof *parts; i++) {
        if (parts[i](module) < 0)
            Py_CLEAR(module);
    }
    return module;
}
