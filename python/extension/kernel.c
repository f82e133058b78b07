/* Kernel. Whatever may take long runs without the GIL. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    PyObject base;
    tw_kernel *kernel;
} kernel_object;

static tw_kernel *kernel_of(PyObject *self) { return ((kernel_object *)self)->kernel; }

/* `texts` keeps alive what the options point to. */
static bool read_options(PyObject *keywords, PyObject *texts, tw_options *options) {
    PyObject *name, *value;
    tw_diagnostic error;
    for (Py_ssize_t at = 0; keywords && PyDict_Next(keywords, &at, &name, &value);) {
        if (Py_IsNone(value))
            continue;
        PyObject *text = PyBool_Check(value) ? PyUnicode_FromString(Py_IsTrue(value) ? "1" : "0") : PyObject_Str(value);
        PyObject *bytes = text ? PyUnicode_EncodeFSDefault(text) : NULL;
        const char *key = bytes && !PyList_Append(texts, bytes) ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
        Py_XDECREF(text);
        Py_XDECREF(bytes);
        if (!key)
            return false;
        if (!tw_set_option(options, key, PyBytes_AsString(bytes), &error))
            return tw_raise(&error);
    }
    return true;
}

/* From text IR and a target, or from saved bytes alone. Options are keywords. */
static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *given, *texts = PyList_New(0);
    int target = -1;
    tw_options options = {0};
    if (!texts || !PyArg_ParseTuple(args, "O|iz", &given, &target, &options.arch) ||
        !read_options(keywords, texts, &options) ||
        !(given = target < 0 ? PyBytes_FromObject(given) : PyUnicode_EncodeFSDefault(given))) {
        Py_XDECREF(texts);
        return NULL;
    }
    options.target = (tw_target)target;
    const char *bytes = PyBytes_AsString(given);
    size_t size = (size_t)PyBytes_Size(given);
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    tw_kernel *kernel =
        (target < 0 ? tw_kernel_open(bytes, size, &options, &error) : tw_kernel_create(bytes, size, &options, &error));
    PyEval_RestoreThread(thread);
    Py_DECREF(given);
    Py_DECREF(texts);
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

static PyObject *layout(PyObject *self, PyObject *args) {
    int index;
    tw_diagnostic error;
    return PyArg_ParseTuple(args, "i", &index) ? take_text(tw_kernel_layout(kernel_of(self), index, &error), &error)
                                               : NULL;
}

static PyObject *report(PyObject *self, PyObject *unused) {
    (void)unused;
    tw_diagnostic error;
    return take_text(tw_kernel_report(kernel_of(self), &error), &error);
}

static PyObject *explain(PyObject *self, PyObject *unused) {
    (void)unused;
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    char *text = tw_kernel_explain(kernel_of(self), &error);
    PyEval_RestoreThread(thread);
    return take_text(text, &error);
}

static PyObject *take_bytes(void *bytes, size_t size, const tw_diagnostic *error) {
    PyObject *made = bytes ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size) : tw_raise(error);
    free(bytes);
    return made;
}

static PyObject *cubin(PyObject *self, PyObject *unused) {
    (void)unused;
    size_t size;
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    void *bytes = tw_kernel_cubin(kernel_of(self), &size, &error);
    PyEval_RestoreThread(thread);
    return take_bytes(bytes, size, &error);
}

enum { MOST_GPUS = 32, MOST_KERNELS = 256 };

/* `gpus` is a list of (capability, driver version). */
static bool read_gpus(PyObject *gpus, tw_gpu_model *models, tw_save_options *options) {
    options->gpus = models;
    if (PyList_Size(gpus) > MOST_GPUS)
        return PyErr_Format(PyExc_ValueError, "more than %d kinds of GPU", MOST_GPUS);
    for (options->gpu_count = 0; options->gpu_count < PyList_Size(gpus); options->gpu_count++, models++)
        if (!PyArg_ParseTuple(PyList_GetItem(gpus, options->gpu_count), "ii", &models->capability,
                              &models->driver_version))
            return false;
    return true;
}

static PyObject *save(PyObject *self, PyObject *args) {
    PyObject *gpus;
    int for_npu;
    tw_gpu_model models[MOST_GPUS];
    tw_save_options options = {0};
    if (!PyArg_ParseTuple(args, "O!p", &PyList_Type, &gpus, &for_npu) || !read_gpus(gpus, models, &options))
        return NULL;
    options.for_npu = for_npu;
    size_t size;
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    void *bytes = tw_kernel_save(kernel_of(self), &options, &size, &error);
    PyEval_RestoreThread(thread);
    return take_bytes(bytes, size, &error);
}

PyObject *tw_export(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *objects, *gpus;
    const char *name;
    int for_npu;
    tw_gpu_model models[MOST_GPUS];
    tw_save_options options = {.covers_all = true};
    if (!PyArg_ParseTuple(args, "O!sO!p", &PyTuple_Type, &objects, &name, &PyList_Type, &gpus, &for_npu) ||
        !read_gpus(gpus, models, &options))
        return NULL;
    options.for_npu = for_npu;
    tw_kernel *kernels[MOST_KERNELS];
    if (PyTuple_Size(objects) > MOST_KERNELS)
        return PyErr_Format(PyExc_ValueError, "more than %d kernels", MOST_KERNELS);
    int count = (int)PyTuple_Size(objects);
    for (int i = 0; i < count; i++)
        kernels[i] = kernel_of(PyTuple_GetItem(objects, i));
    char *header, *text;
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    bool exported = tw_kernel_export(kernels, count, name, &options, &header, &text, &error);
    PyEval_RestoreThread(thread);
    return exported ? Py_BuildValue("NN", take_text(header, &error), take_text(text, &error)) : tw_raise(&error);
}

static PyObject *reach(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyLong_FromLong(tw_kernel_reach(kernel_of(self)));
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

PyObject *tw_describe(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *object, *exporters, *kept = NULL;
    tw_argument given;
    bool is_read = PyArg_ParseTuple(args, "OO", &object, &exporters) &&
                   tw_read_argument(exporters, object, "input", &given, &kept);
    Py_XDECREF(kept);
    if (!is_read || given.given == TW_GIVEN_NOTHING)
        return is_read ? Py_NewRef(Py_None) : NULL;
    if (given.given == TW_GIVEN_UNSIGNED)
        return PyLong_FromUnsignedLongLong((uint64_t)given.integer);
    if (given.given != TW_GIVEN_TENSOR)
        return given.given == TW_GIVEN_REAL ? PyFloat_FromDouble(given.real) : PyLong_FromLongLong(given.integer);
    const tw_tensor *tensor = &given.tensor;
    return Py_BuildValue("NsNNii", PyLong_FromVoidPtr(tensor->data), tw_dtype_name(tensor->dtype),
                         tuple_of(tensor->rank, tensor->shape), tuple_of(tensor->rank, tensor->strides),
                         (int)tensor->device.kind, tensor->device.index);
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

bool tw_launch(PyObject *kernel, const tw_argument *arguments, int count, tw_launch_options *options) {
    tw_diagnostic error;
    PyThreadState *thread = PyEval_SaveThread();
    options->interrupted = interrupted;
    options->interrupted_data = (void *)&thread;
    bool launched = tw_kernel_launch(kernel_of(kernel), arguments, count, options, &error);
    options->interrupted_data = NULL;
    PyEval_RestoreThread(thread);
    if (!launched && !PyErr_Occurred())
        tw_raise(&error);
    return !PyErr_Occurred();
}

static PyObject *launch(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    if (count < 3 || count > 4 || !PyList_Check(args[0]))
        return PyErr_Format(PyExc_TypeError, "expected a list of arguments, the exporters and a function");
    double time_us = -1;
    int timing_only = 0;
    tw_launch_options options = {.time_us = &time_us};
    if (count == 4 && !PyArg_ParseTuple(args[3], "pzi", &timing_only, &options.trace_path, &options.cross_core_cycles))
        return NULL;
    options.timing_only = timing_only;
    call made;
    bool going = begin_call(&made, self, args[0], args[1]);
    if (going && made.on_device >= 0)
        going = tw_find_stream(NULL, args[2], PyList_GetItem(args[0], made.on_device),
                               made.arguments[made.on_device].tensor.device, &options.stream);
    if (!going || !tw_launch(self, made.arguments, made.count, &options))
        return end_call(&made, NULL);
    return end_call(&made, time_us < 0 ? Py_NewRef(Py_None) : PyFloat_FromDouble(time_us));
}

static PyMethodDef methods[] = {{"source", source, METH_NOARGS},
                                {"ir", ir, METH_VARARGS},
                                {"layout", layout, METH_VARARGS},
                                {"report", report, METH_NOARGS},
                                {"explain", explain, METH_NOARGS},
                                {"cubin", cubin, METH_NOARGS},
                                {"save", save, METH_VARARGS},
                                {"reach", reach, METH_NOARGS},
                                {"written", written, METH_NOARGS},
                                {"describe_outputs", describe_outputs, METH_VARARGS},
                                {"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL},
                                {0}};
static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec tw_kernel_spec = {"tilewright._core.Kernel", sizeof(kernel_object), 0, Py_TPFLAGS_DEFAULT, slots};
