/* The base of Python's loaders, whose next() gives the caller a batch or else keeps it on offer. */
#include "loader.h"

static PyTypeObject *receipt_type;
/* Interned, so that a batch makes no new text. */
static PyObject *peek_name, *own_handles_name, *receipt_name;

/*
 * Python may run a signal handler after next() has returned and before its result is stored. So a
 * batch that comes only once carries a receipt, and is accepted when that dies or the loader is
 * next used. If it dies while an exception is being raised, no variable held it, as a traceback
 * keeps those alive. Then it stays on offer.
 */
typedef struct receipt {
    PyObject ob_base;
    loader *of; /* NULL once it is settled. Neither owns the other */
} receipt;

static void drop_receipt(loader *self)
{
    self->receipt->of = NULL;
    self->receipt = NULL;
    self->base.unsettled_steps = 0;
}

static void accept_offer(handle *base)
{
    pxr_loader_accept(base->pointer);
    Py_CLEAR(base->kept);
}

void loader_settle(handle *base)
{
    if (((loader *)base)->receipt) {
        drop_receipt((loader *)base);
        accept_offer(base);
    }
    if (!base->open)
        Py_CLEAR(base->kept);
}

/* Arrays that the caller had may have been changed. Saving a state drops the batch built in them.
 */
static void offer_again(loader *self)
{
    const void *state;
    size_t bytes;
    drop_receipt(self);
    if (self->base.kept)
        pxr_loader_save_state(self->base.pointer, &state, &bytes, NULL);
    Py_CLEAR(self->base.kept);
}

static void receipt_dealloc(receipt *self)
{
    /* A TypeError says that the batch arrived where it was of no use, as it would again. */
    bool lost = PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError);
    if (self->of && lost)
        offer_again(self->of);
    else if (self->of)
        loader_settle(&self->of->base);
    free_instance((PyObject *)self);
}

/* A copy or a pickle of a batch has None in its place. */
static PyObject *receipt_reduce(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(ignored))
{
    return Py_BuildValue("O()", Py_TYPE(Py_None));
}

static bool comes_once(const loader *self)
{
    return self->never_repeats || self->staged.tokens;
}

static loader *loader_at(PyObject *loaders, Py_ssize_t position)
{
    return (loader *)PyTuple_GetItem(loaders, position);
}

/* Give the batch a receipt for each loader, if any needs one. The batch owns `*attached`. */
static int attach_receipts(PyObject *batch, PyObject *loaders, PyObject **attached)
{
    Py_ssize_t count = PyTuple_Size(loaders);
    bool needed = false;
    for (Py_ssize_t i = 0; i < count; i++)
        needed |= comes_once(loader_at(loaders, i));
    if (!needed)
        return 0;
    PyObject *all = PyTuple_New(count);
    bool failed = !all;
    for (Py_ssize_t i = 0; !failed && i < count; i++) {
        PyObject *made = PyType_GenericAlloc(receipt_type, 0);
        failed = !made || PyTuple_SetItem(all, i, made);
    }
    failed = failed || PyObject_SetAttr(batch, receipt_name, all);
    Py_XDECREF(all);
    *attached = failed ? NULL : all;
    return failed ? -1 : 0;
}

static void deliver(loader *self, receipt *proof)
{
    if (!proof || !comes_once(self)) {
        accept_offer(&self->base);
        return;
    }
    proof->of = self;
    self->receipt = proof;
    self->base.unsettled_steps = self->counts_steps ? self->staged.steps : 0;
}

/* Deliver what every loader has staged, or raise and deliver nothing. */
static int deliver_all(PyObject *loaders, PyObject *receipts)
{
    Py_ssize_t count = PyTuple_Size(loaders), entered = 0;
    while (entered < count && handle_enter(&loader_at(loaders, entered)->base) == 0)
        entered++;
    for (Py_ssize_t i = 0; entered == count && i < count; i++)
        deliver(loader_at(loaders, i), receipts ? (receipt *)PyTuple_GetItem(receipts, i) : NULL);
    for (Py_ssize_t i = 0; i < entered; i++)
        handle_leave(&loader_at(loaders, i)->base);
    return entered == count ? 0 : -1;
}

static int check_free(PyObject *loaders)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(loaders); i++) {
        if (!Py_IS_TYPE(PyTuple_GetItem(loaders, i), loader_type))
            PyErr_SetString(PyExc_SystemError, "a loader has no handle");
        else if (loader_at(loaders, i)->handing_over)
            PyErr_SetString(PyExc_RuntimeError, "this loader is in use by another call. Give each "
                                                "thread a loader of its own.");
    }
    return PyErr_Occurred() ? -1 : 0;
}

static void set_handing_over(PyObject *loaders, bool value)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(loaders); i++)
        loader_at(loaders, i)->handing_over = value;
}

/*
 * Any line of Python can raise, so Python only builds the batch that its loaders have peeked at.
 * It is handed over here, where nothing can fail before the caller has it.
 */
static PyObject *hand_over(PyObject *iterator, PyObject *out)
{
    PyObject *loaders = PyObject_CallMethodObjArgs(iterator, own_handles_name, NULL);
    if (!loaders || check_free(loaders) < 0) {
        Py_XDECREF(loaders);
        return NULL;
    }
    set_handing_over(loaders, true);
    PyObject *batch = PyObject_CallMethodObjArgs(iterator, peek_name, out, NULL);
    PyObject *receipts = NULL;
    /* The caller has `out` already. A pending signal would be raised before it has any other. */
    bool failed = !batch || (batch != out && attach_receipts(batch, loaders, &receipts) < 0) ||
                  PyErr_CheckSignals() < 0 || deliver_all(loaders, receipts) < 0;
    set_handing_over(loaders, false);
    if (failed)
        Py_CLEAR(batch);
    Py_DECREF(loaders);
    return batch;
}

static PyObject *batches_iternext(PyObject *iterator)
{
    return hand_over(iterator, Py_None);
}

static PyObject *batches_next(PyObject *iterator, PyObject *arguments, PyObject *keywords)
{
    static char *names[] = {(char *)"out", NULL};
    PyObject *out = Py_None;
    return PyArg_ParseTupleAndKeywords(arguments, keywords, "|O:next", names, &out)
               ? hand_over(iterator, out)
               : NULL;
}

int add_batches(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"next", AS_METHOD(batches_next), METH_VARARGS | METH_KEYWORDS,
         "next($self, /, out=None)\n--\n\nThe next batch. With `out`, an earlier batch of the same "
         "shape, refill its memory and return it."},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_iternext, batches_iternext}, {Py_tp_methods, methods}, {0, NULL}};
    static PyMethodDef receipt_methods[] = {
        {"__reduce__", receipt_reduce, METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot receipt_slots[] = {
        {Py_tp_dealloc, receipt_dealloc}, {Py_tp_methods, receipt_methods}, {0, NULL}};
    receipt_name = PyUnicode_InternFromString("_receipt");
    peek_name = PyUnicode_InternFromString("_peek");
    own_handles_name = PyUnicode_InternFromString("_own_handles");
    receipt_type = add_type(module, "pixring._core.Receipt", sizeof(receipt), NULL, receipt_slots);
    add_type(module, "pixring._core.Batches", sizeof(PyObject), NULL, slots);
    return PyErr_Occurred() ? -1 : 0;
}
