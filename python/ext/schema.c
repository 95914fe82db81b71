/* In Python a field is (name, role, dtype, shape, image, frame_stack, stack_axis). */
#include "core.h"

static int add_field(pxr_schema *schema, PyObject *description)
{
    pxr_field field = PXR_FIELD_INIT;
    PyObject *shape;
    if (!PyArg_ParseTuple(description, "sIIO!IIi", &field.name, &field.role, &field.dtype,
                          &PyTuple_Type, &shape, &field.image, &field.frame_stack,
                          &field.stack_axis))
        return -1;
    field.rank = (uint32_t)PyTuple_Size(shape);
    for (uint32_t axis = 0; axis < field.rank && axis < PXR_MAX_RANK; axis++) {
        field.shape[axis] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(shape, axis));
        if (PyErr_Occurred())
            return -1;
    }
    pxr_error error;
    int code = pxr_schema_add(schema, &field, &error);
    if (code < 0)
        raise_error(code, &error);
    return code;
}

pxr_schema *schema_from_python(PyObject *fields, const char *metadata)
{
    pxr_schema *schema = NULL;
    pxr_error error;
    int code = pxr_schema_create(&schema, &error);
    if (code == 0)
        code = pxr_schema_set_metadata(schema, metadata, &error);
    if (code < 0)
        raise_error(code, &error);
    for (Py_ssize_t i = 0; code >= 0 && i < PyTuple_Size(fields); i++)
        code = add_field(schema, PyTuple_GetItem(fields, i));
    if (code >= 0)
        return schema;
    if (schema)
        pxr_schema_free(schema);
    return NULL;
}

PyObject *shape_to_python(const uint64_t *shape, uint32_t rank)
{
    PyObject *tuple = PyTuple_New(rank);
    for (uint32_t axis = 0; tuple && axis < rank; axis++) {
        PyObject *length = PyLong_FromUnsignedLongLong(shape[axis]);
        if (!length || PyTuple_SetItem(tuple, axis, length) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *describe_field(const pxr_schema *schema, uint32_t index)
{
    pxr_field field = PXR_FIELD_INIT;
    pxr_error error;
    int code = pxr_schema_field(schema, index, &field, &error);
    if (code < 0)
        return raise_error(code, &error);
    return Py_BuildValue("NIINIIi", text_from(field.name), field.role, field.dtype,
                         shape_to_python(field.shape, field.rank), field.image, field.frame_stack,
                         field.stack_axis);
}

PyObject *schema_to_python(const pxr_schema *schema)
{
    PyObject *fields = PyList_New(0);
    for (uint32_t i = 0; fields && i < pxr_schema_count(schema); i++) {
        if (list_take(fields, describe_field(schema, i)) < 0)
            Py_CLEAR(fields);
    }
    const char *metadata = pxr_schema_metadata(schema);
    return fields ? Py_BuildValue("NN", fields, text_from(metadata ? metadata : "")) : NULL;
}

/* Check fields without making a ring, and learn which of them are images. */
static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *fields;
    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &fields))
        return NULL;
    pxr_schema *schema = schema_from_python(fields, "");
    if (!schema)
        return NULL;
    PyObject *settled = schema_to_python(schema);
    pxr_schema_free(schema);
    return settled;
}

int add_schema(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"settle", settle, METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
