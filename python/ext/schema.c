/* A schema crosses as a dict for each field, and its metadata. */
#include "members.h"

static const char *image_name(uint32_t image)
{
    static const char *const names[] = {
        [PXR_IMAGE_AUTO] = "auto", [PXR_IMAGE_YES] = "yes", [PXR_IMAGE_NO] = "no"};
    return image < sizeof names / sizeof *names ? names[image] : NULL;
}

static const member field_members[] = {
    MEMBER(pxr_field, name),
    ENUM_MEMBER(pxr_field, role, pxr_role_name),
    ENUM_MEMBER(pxr_field, dtype, pxr_dtype_name),
    SHAPE_MEMBER(pxr_field),
    ENUM_MEMBER(pxr_field, image, image_name),
    MEMBER(pxr_field, frame_stack),
    MEMBER(pxr_field, stack_axis),
    MEMBER_AS(pxr_field, has_codec, FLAG),
    ENUM_MEMBER(pxr_field, codec, pxr_codec_name),
    MEMBER(pxr_field, max_error),
    MEMBER(pxr_field, quality),
    MEMBER_AS(pxr_field, is_mutable, FLAG),
    {0},
};

pxr_schema *schema_from_python(PyObject *fields, const char *metadata)
{
    pxr_schema *schema;
    pxr_error error;
    if (check(pxr_schema_create(&schema, &error), &error) < 0)
        return NULL;
    bool failed = check(pxr_schema_set_metadata(schema, metadata, &error), &error);
    for (Py_ssize_t i = 0; !failed && i < PyList_Size(fields); i++) {
        pxr_field field = PXR_FIELD_INIT;
        failed = members_from_dict(field_members, PyList_GetItem(fields, i), &field) ||
                 check(pxr_schema_add(schema, &field, &error), &error);
    }
    if (failed)
        pxr_schema_free(schema);
    return failed ? NULL : schema;
}

PyObject *schema_to_python(const pxr_schema *schema)
{
    PyObject *fields = PyList_New(0);
    for (uint32_t i = 0; fields && i < pxr_schema_count(schema); i++) {
        pxr_field field = PXR_FIELD_INIT;
        pxr_schema_field(schema, i, &field, NULL);
        if (list_take(fields, members_to_dict(field_members, &field)) < 0)
            Py_CLEAR(fields);
    }
    const char *metadata = pxr_schema_metadata(schema);
    return fields ? Py_BuildValue("NN", fields, text_from(metadata ? metadata : "")) : NULL;
}

/* Check fields without making a ring, and learn which of them are images. */
static PyObject *settle(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *fields;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &fields))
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
