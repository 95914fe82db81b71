/* A read's options, from Python's form to the library's. */
#include "loader.h"
#include "members.h"

static const member read_options[] = {
    ENUM_MEMBER(pxr_read_options, read, pxr_read_name),
    MEMBER(pxr_read_options, batch_size),
    MEMBER(pxr_read_options, length),
    MEMBER(pxr_read_options, n_step),
    MEMBER_AS(pxr_read_options, cross_episodes, FLAG),
    MEMBER(pxr_read_options, gamma),
    MEMBER_AS(pxr_read_options, per_stream, FLAG),
    MEMBER_AS(pxr_read_options, manual_release, FLAG),
    MEMBER_AS(pxr_read_options, prioritized, FLAG),
    MEMBER_AS(pxr_read_options, has_seed, FLAG),
    MEMBER(pxr_read_options, alpha),
    MEMBER(pxr_read_options, beta),
    MEMBER(pxr_read_options, seed),
    MEMBER(pxr_read_options, min_steps),
    MEMBER(pxr_read_options, max_wait),
    MEMBER(pxr_read_options, device),
    MEMBER(pxr_read_options, prefetch),
    MEMBER(pxr_read_options, threads),
    ENUM_MEMBER(pxr_read_options, feed, pxr_feed_name),
    ENUM_MEMBER(pxr_read_options, image_dtype, pxr_dtype_name),
    MEMBER_AS(pxr_read_options, channels_first, FLAG),
    MEMBER(pxr_read_options, shift),
    MEMBER(pxr_read_options, parts),
    MEMBER_AS(pxr_read_options, field_mask, BYTES),
    MEMBER_AS(pxr_read_options, among, BYTES),
    MEMBER(pxr_read_options, among_count),
    MEMBER(pxr_read_options, epochs),
    ENUM_MEMBER(pxr_read_options, edge, pxr_edge_name),
    MEMBER_AS(pxr_read_options, future_mask, BYTES),
    MEMBER(pxr_read_options, future_gamma),
    MEMBER(pxr_read_options, stride),
    MEMBER_AS(pxr_read_options, pad, FLAG),
    ENUM_MEMBER(pxr_read_options, layout, pxr_layout_name),
    MEMBER_AS(pxr_read_options, fresh_first, FLAG),
    MEMBER(pxr_read_options, run_n_step),
    MEMBER(pxr_read_options, gather_length),
    MEMBER_AS(pxr_read_options, shift_each_step, FLAG),
    MEMBER_AS(pxr_read_options, no_final_obs, FLAG),
    MEMBER(pxr_read_options, shard_rank),
    MEMBER(pxr_read_options, shard_count),
    {0},
};

static const member image_members[] = {
    MEMBER(pxr_image_options, field),
    ENUM_MEMBER(pxr_image_options, dtype, pxr_dtype_name),
    MEMBER(pxr_image_options, shift),
    MEMBER(pxr_image_options, crop_height),
    MEMBER(pxr_image_options, crop_width),
    MEMBER(pxr_image_options, draw),
    {0},
};

/* Each entry is (field, float32 means, float32 deviations), with the numbers as bytes. */
static int parse_norms(PyObject *entries, parsed_read *out)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(entries) && i < PXR_MAX_FIELDS; i++) {
        pxr_normalize *entry = &out->norms[i];
        Py_ssize_t mean_bytes, std_bytes;
        if (!PyArg_ParseTuple(PyTuple_GetItem(entries, i), "Iy#y#", &entry->field, &entry->mean,
                              &mean_bytes, &entry->std, &std_bytes))
            return -1;
        entry->size = sizeof *entry;
        entry->count = (uint32_t)((size_t)Py_MIN(mean_bytes, std_bytes) / sizeof(float));
        out->norm_list[out->options.normalize_count++] = entry;
    }
    return 0;
}

static int parse_images(PyObject *dicts, parsed_read *out)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(dicts) && i < PXR_MAX_FIELDS; i++) {
        out->images[i] = (pxr_image_options)PXR_IMAGE_OPTIONS_INIT;
        if (members_from_dict(image_members, PyTuple_GetItem(dicts, i), &out->images[i]) < 0)
            return -1;
        out->image_list[out->options.image_count++] = &out->images[i];
    }
    return 0;
}

/* Each entry is (part, field, int32 steps as bytes). Too many are for the library to refuse. */
static int parse_offsets(PyObject *entries, parsed_read *out)
{
    out->options.offsets_count = entries ? (uint32_t)PyTuple_Size(entries) : 0;
    for (uint32_t i = 0; i < out->options.offsets_count && i < MAX_OFFSET_RULES; i++) {
        pxr_offsets *entry = &out->rules[i];
        Py_ssize_t bytes;
        if (!PyArg_ParseTuple(PyTuple_GetItem(entries, i), "Iiy#", &entry->part, &entry->field,
                              &entry->steps, &bytes))
            return -1;
        entry->size = sizeof *entry;
        entry->count = (uint32_t)((size_t)bytes / sizeof *entry->steps);
        out->rule_list[i] = entry;
    }
    return 0;
}

int read_from_python(PyObject *members, PyObject *norms, PyObject *images, PyObject *offsets,
                     parsed_read *out)
{
    out->options = (pxr_read_options)PXR_READ_OPTIONS_INIT;
    out->options.normalize = out->norm_list;
    out->options.images = out->image_list;
    out->options.offsets = out->rule_list;
    bool failed = members_from_dict(read_options, members, &out->options) ||
                  parse_norms(norms, out) || parse_offsets(offsets, out) ||
                  parse_images(images, out);
    return failed ? -1 : 0;
}

int add_read_options(PyObject *module)
{
    return PyModule_AddIntConstant(module, "MAX_BATCH", PXR_MAX_BATCH)
               ? -1
               : add_members(module, "READ_OPTIONS", read_options);
}
