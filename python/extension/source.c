/* A hand-written Ascend kernel on the simulator. */
#include "extension.h"
#include "tilewright_source.h"

#include <stdlib.h>

typedef struct {
    PyObject ob_base;
    tw_source *source;
} source_object;

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const char *text, *path, *entry;
    int target;
    if (!PyArg_ParseTuple(args, "yysi", &text, &path, &entry, &target))
        return NULL;
    tw_diagnostic error;
    tw_source *source = tw_source_create(text, path, entry, (tw_target)target, &error);
    if (!source)
        return tw_raise(&error);
    source_object *self = PyObject_New(source_object, type);
    if (self)
        self->source = source;
    else
        tw_source_destroy(source);
    return (PyObject *)self;
}

static void destroy(PyObject *self) {
    tw_source_destroy(((source_object *)self)->source);
    tw_free_object(self);
}

static bool interrupted(void *data) {
    (void)data;
    return PyErr_CheckSignals() != 0;
}

/* Each argument is (kind, name, address, integer, dtype, real). The caller keeps the tensors alive. */
static PyObject *launch(PyObject *self, PyObject *args) {
    long long blocks;
    PyObject *given;
    int timing_only;
    tw_launch_options options = {.interrupted = interrupted};
    if (!PyArg_ParseTuple(args, "LO!pzi", &blocks, &PyTuple_Type, &given, &timing_only, &options.trace_path,
                          &options.cross_core_cycles))
        return NULL;
    options.timing_only = timing_only;
    int count = (int)PyTuple_Size(given), parsed = 0;
    tw_source_argument *arguments = calloc((size_t)count + 1, sizeof *arguments);
    if (!arguments)
        return PyErr_NoMemory();
    for (; parsed < count; parsed++) {
        tw_source_argument *argument = &arguments[parsed];
        int kind;
        PyObject *address;
        long long integer;
        if (!PyArg_ParseTuple(PyTuple_GetItem(given, parsed), "isO!Lsd", &kind, &argument->name, &PyLong_Type, &address,
                              &integer, &argument->dtype, &argument->real))
            break;
        argument->kind = (tw_source_argument_kind)kind;
        argument->data = PyLong_AsVoidPtr(address);
        argument->integer = integer;
    }
    tw_diagnostic error;
    char *json = PyErr_Occurred()
                     ? NULL
                     : tw_source_launch(((source_object *)self)->source, blocks, arguments, count, &options, &error);
    PyObject *result = json ? PyUnicode_FromString(json) : PyErr_Occurred() ? NULL : tw_raise(&error);
    free(json);
    free(arguments);
    return result;
}

static PyMethodDef methods[] = {{"launch", launch, METH_VARARGS}, {0}};
static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec tw_source_spec = {"tilewright._core.Source", sizeof(source_object), .flags = Py_TPFLAGS_DEFAULT,
                              .slots = slots};
