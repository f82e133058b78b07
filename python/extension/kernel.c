/* Kernel. Whatever may take long runs without the GIL. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    PyObject base;
    tw_kernel *kernel;
} kernel_object;

static tw_kernel *kernel_of(PyObject *self) { return ((kernel_object *)self)->kernel; }

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"text",
                            "target",
                            "arch",
                            "fast_math",
                            "no_warp_specialization",
                            "no_tma",
                            "library_path",
                            "z3_library",
                            "z3_budget",
                            "reuse",
                            "buffer_alignment",
                            "steering",
                            "approximate_math",
                            0};
    PyObject *text;
    int target, reuse = 0, flags[6] = {0};
    tw_options options = {0};
    tw_steering *steering = &options.steering;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&i|zpppzziii(iiipp)p", names, PyUnicode_FSConverter, &text,
                                     &target, &options.arch, &flags[0], &flags[1], &flags[2], &options.library_path,
                                     &options.z3_library, &options.z3_budget, &reuse, &options.buffer_alignment,
                                     &steering->workspace_versions, &steering->vector_pieces, &steering->cube_pieces,
                                     &flags[3], &flags[4], &flags[5]))
        return NULL;
    options.target = (tw_target)target;
    options.reuse = (tw_reuse)reuse;
    options.fast_math = flags[0];
    options.no_warp_specialization = flags[1];
    options.no_tma = flags[2];
    options.approximate_math = flags[5];
    steering->no_multibuffer = flags[3];
    steering->no_cv_balance = flags[4];
    const char *bytes = PyBytes_AsString(text);
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_kernel *kernel = tw_kernel_create(bytes, strlen(bytes), &options, &error);
    PyEval_RestoreThread(thread);
    Py_DECREF(text);
    if (!kernel)
        return tw_raise(&error);
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self)
        ((kernel_object *)self)->kernel = kernel;
    else
        tw_kernel_destroy(kernel);
    return self;
}

static void destroy(PyObject *self) {
    tw_kernel_destroy(kernel_of(self));
    tw_free_object(self);
}

static PyObject *source(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyUnicode_DecodeFSDefault(tw_kernel_source(kernel_of(self)));
}

static PyObject *take_text(char *text, const tw_diagnostic *error) {
    PyObject *made = text ? PyUnicode_DecodeFSDefault(text) : tw_raise(error);
    free(text);
    return made;
}

static PyObject *ir(PyObject *self, PyObject *args) {
    const char *pass;
    tw_diagnostic error;
    return PyArg_ParseTuple(args, "z", &pass) ? take_text(tw_kernel_ir(kernel_of(self), pass, &error), &error) : NULL;
}

static PyObject *report(PyObject *self, PyObject *unused) {
    (void)unused;
    tw_diagnostic error;
    return take_text(tw_kernel_report(kernel_of(self), &error), &error);
}

static PyObject *cubin(PyObject *self, PyObject *unused) {
    (void)unused;
    size_t size;
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    void *bytes = tw_kernel_cubin(kernel_of(self), &size, &error);
    PyEval_RestoreThread(thread);
    PyObject *made = bytes ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size) : tw_raise(&error);
    free(bytes);
    return made;
}

static PyObject *written(PyObject *self, PyObject *unused) {
    (void)unused;
    int count = tw_kernel_parameter_count(kernel_of(self));
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++)
        PyList_SetItem(list, i, PyBool_FromLong(tw_kernel_parameter(kernel_of(self), i)->is_written));
    return list;
}

/* One call's arguments, and what keeps them alive. */
typedef struct {
    tw_kernel *kernel;
    PyObject *objects;
    int count;
    tw_argument *arguments;
    PyObject **kept;
    int on_device; /* the first argument that is, or -1 */
} call;

static bool is_on(const tw_argument *argument, tw_device_kind kind) {
    return argument->given == TW_GIVEN_TENSOR && argument->tensor.device.kind == kind;
}

/* PyTorch's capsules do not tell pinned memory from the rest, and asking is slow, so only a mix is asked about. */
static void find_pinned(call *made) {
    for (int i = 0; i < made->count; i++) {
        if (!is_on(&made->arguments[i], TW_DEVICE_HOST))
            continue;
        PyObject *answer = PyObject_CallMethod(PyList_GetItem(made->objects, i), "is_pinned", NULL);
        if (answer == Py_True)
            made->arguments[i].tensor.device.kind = TW_DEVICE_PINNED;
        Py_XDECREF(answer);
        PyErr_Clear();
    }
}

static bool begin_call(call *made, PyObject *self, PyObject *objects, PyObject *exporters) {
    *made = (call){.kernel = kernel_of(self), .objects = objects, .on_device = -1};
    int count = tw_kernel_parameter_count(made->kernel);
    if (PyList_Size(objects) != count) {
        PyErr_Format(PyExc_TypeError, "expected a list of %d arguments", count);
        return false;
    }
    made->arguments = PyMem_Calloc((size_t)count, sizeof *made->arguments);
    made->kept = PyMem_Calloc((size_t)count, sizeof(PyObject *));
    if (!made->arguments || !made->kept)
        return PyErr_NoMemory();
    made->count = count;
    for (int i = count - 1; i >= 0; i--) {
        PyObject *object = PyList_GetItem(objects, i);
        const char *name = tw_kernel_parameter(made->kernel, i)->name;
        if (!object || !tw_read_argument(exporters, object, name, &made->arguments[i], &made->kept[i]))
            return false;
        if (is_on(&made->arguments[i], TW_DEVICE_CUDA) || is_on(&made->arguments[i], TW_DEVICE_NPU))
            made->on_device = i;
    }
    if (made->on_device >= 0)
        find_pinned(made);
    return true;
}

static PyObject *end_call(call *made, PyObject *result) {
    for (int i = 0; i < made->count; i++)
        Py_XDECREF(made->kept[i]);
    PyMem_Free(made->arguments);
    PyMem_Free((void *)made->kept);
    return result;
}

static PyObject *tuple_of(int count, const int64_t *numbers) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *describe_outputs(PyObject *self, PyObject *args) {
    PyObject *objects, *exporters;
    call made;
    tw_diagnostic error;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &objects, &exporters))
        return NULL;
    if (!begin_call(&made, self, objects, exporters))
        return end_call(&made, NULL);
    if (!tw_kernel_describe_outputs(made.kernel, made.arguments, made.count, &error))
        return end_call(&made, tw_raise(&error));
    PyObject *list = PyList_New(made.count);
    for (int i = 0; list && i < made.count; i++) {
        const tw_tensor *tensor = &made.arguments[i].tensor;
        PyObject *item =
            PyList_GetItem(objects, i) != Py_None
                ? Py_NewRef(Py_None)
                : Py_BuildValue("NN", tuple_of(tensor->rank, tensor->shape), tuple_of(tensor->rank, tensor->strides));
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return end_call(&made, list);
}

static bool interrupted(void *data) {
    PyThreadState **thread = data;
    PyEval_RestoreThread(*thread);
    bool stops = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return stops;
}

static PyObject *launch(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count < 3 || count > 4 || !PyList_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a list of arguments, the exporters and a function");
    PyThreadState *thread;
    double time_us = -1;
    int timing_only = 0;
    tw_launch_options options = {.interrupted = interrupted, .interrupted_data = (void *)&thread, .time_us = &time_us};
    if (count == 4 && !PyArg_ParseTuple(args[3], "pzi", &timing_only, &options.trace_path, &options.cross_core_cycles))
        return NULL;
    options.timing_only = timing_only;
    call made;
    if (!begin_call(&made, self, args[0], args[1]))
        return end_call(&made, NULL);
    if (made.on_device >= 0) {
        PyObject *stream = PyObject_CallFunction(args[2], "Oi", PyList_GetItem(args[0], made.on_device),
                                                 made.arguments[made.on_device].tensor.device.index);
        options.stream = stream ? PyLong_AsVoidPtr(stream) : NULL;
        Py_XDECREF(stream);
        if (PyErr_Occurred())
            return end_call(&made, NULL);
    }
    tw_diagnostic error;
    thread = PyEval_SaveThread();
    bool launched = tw_kernel_launch(made.kernel, made.arguments, made.count, &options, &error);
    PyEval_RestoreThread(thread);
    if (PyErr_Occurred() || !launched)
        return end_call(&made, PyErr_Occurred() ? NULL : tw_raise(&error));
    return end_call(&made, time_us < 0 ? Py_NewRef(Py_None) : PyFloat_FromDouble(time_us));
}

static PyMethodDef methods[] = {{"source", source, METH_NOARGS},
                                {"ir", ir, METH_VARARGS},
                                {"report", report, METH_NOARGS},
                                {"cubin", cubin, METH_NOARGS},
                                {"written", written, METH_NOARGS},
                                {"describe_outputs", describe_outputs, METH_VARARGS},
                                {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL},
                                {0}};
static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec tw_kernel_spec = {"tilewright._core.Kernel", sizeof(kernel_object), 0, Py_TPFLAGS_DEFAULT, slots};
