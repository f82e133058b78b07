/* The module, its errors, GPUs and the cache. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

static PyObject *lenient_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *tw_raise(const tw_diagnostic *error) {
    PyObject *errors = PyImport_ImportModule("tilewright.errors");
    PyObject *made =
        errors ? PyObject_CallMethod(errors, "from_diagnostic", "iNNNi", (int)error->kind, lenient_text(error->cause),
                                     lenient_text(error->remedy), PyUnicode_DecodeFSDefault(error->file), error->line)
               : NULL;
    if (made)
        PyErr_SetObject((PyObject *)Py_TYPE(made), made);
    Py_XDECREF(made);
    Py_XDECREF(errors);
    return NULL;
}

void tw_free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *gpu_count(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLong(tw_gpu_count());
}

static int read_address(PyObject *object, void *address) {
    *(void **)address = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

static PyObject *gpu_allocate(PyObject *module, PyObject *args) {
    (void)module;
    int device;
    Py_ssize_t bytes;
    tw_diagnostic error;
    if (!PyArg_ParseTuple(args, "in", &device, &bytes))
        return NULL;
    void *memory = tw_gpu_allocate(device, (size_t)bytes, &error);
    return memory ? PyLong_FromVoidPtr(memory) : tw_raise(&error);
}

static PyObject *gpu_copy(PyObject *module, PyObject *args) {
    (void)module;
    int device;
    void *to, *from;
    Py_ssize_t bytes;
    tw_diagnostic error;
    if (!PyArg_ParseTuple(args, "iO&O&n", &device, read_address, &to, read_address, &from, &bytes))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool copied = tw_gpu_copy(device, to, from, (size_t)bytes, &error);
    PyEval_RestoreThread(thread);
    return copied ? Py_NewRef(Py_None) : tw_raise(&error);
}

static PyObject *gpu_free(PyObject *module, PyObject *args) {
    (void)module;
    int device;
    void *memory;
    if (!PyArg_ParseTuple(args, "iO&", &device, read_address, &memory))
        return NULL;
    tw_gpu_free(device, memory);
    Py_RETURN_NONE;
}

static PyObject *gpu_describe(PyObject *module, PyObject *args) {
    (void)module;
    int device;
    tw_gpu_model model;
    tw_diagnostic error;
    if (!PyArg_ParseTuple(args, "i", &device))
        return NULL;
    if (!tw_gpu_describe(device, &model, &error))
        return tw_raise(&error);
    return Py_BuildValue("iiN", model.capability, model.driver_version, lenient_text(model.name));
}

static bool call_step(void *step, bool is_timed) {
    PyObject *result = PyObject_CallFunctionObjArgs(step, is_timed ? Py_True : Py_False, NULL);
    Py_XDECREF(result);
    return result;
}

static PyObject *gpu_time(PyObject *module, PyObject *args) {
    (void)module;
    int device, count;
    PyObject *step, *list = NULL;
    tw_diagnostic error;
    if (!PyArg_ParseTuple(args, "iOi", &device, &step, &count))
        return NULL;
    float *times = PyMem_Calloc((size_t)count, sizeof *times);
    if (!times)
        return PyErr_NoMemory();
    if (tw_gpu_time(device, call_step, step, count, times, &error))
        list = PyList_New(count);
    else if (!PyErr_Occurred())
        tw_raise(&error);
    for (int i = 0; list && i < count; i++) {
        PyObject *time = PyFloat_FromDouble(times[i]);
        if (!time || PyList_SetItem(list, i, time) < 0)
            Py_CLEAR(list);
    }
    PyMem_Free(times);
    return list;
}

static PyObject *cache_read(PyObject *module, PyObject *args) {
    (void)module;
    const char *key;
    size_t size;
    if (!PyArg_ParseTuple(args, "s", &key))
        return NULL;
    void *value = tw_cache_read(key, &size);
    PyObject *made = value ? PyBytes_FromStringAndSize(value, (Py_ssize_t)size) : Py_NewRef(Py_None);
    free(value);
    return made;
}

static PyObject *cache_write(PyObject *module, PyObject *args) {
    (void)module;
    const char *key, *value;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "sy#", &key, &value, &size))
        return NULL;
    tw_cache_write(key, value, (size_t)size);
    Py_RETURN_NONE;
}

static PyObject *cache_clear(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    tw_cache_clear();
    Py_RETURN_NONE;
}

static PyObject *cache_statistics(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    int64_t found, built;
    tw_cache_statistics(&found, &built);
    return Py_BuildValue("LL", (long long)found, (long long)built);
}

/* Takes over the reference. */
static bool add(PyObject *module, const char *name, PyObject *object) {
    bool added = PyModule_AddObjectRef(module, name, object) == 0;
    Py_XDECREF(object);
    return added;
}

static int populate(PyObject *module) {
    bool added = add(module, "Source", PyType_FromSpec(&tw_source_spec)) &&
                 add(module, "Called", PyType_FromSpec(&tw_called_spec)) &&
                 add(module, "Indexed", PyType_FromSpec(&tw_indexed_spec)) &&
                 add(module, "Builder", PyType_FromSpec(&tw_builder_spec)) &&
                 add(module, "Kernel", PyType_FromSpec(&tw_kernel_spec)) && add(module, "ACTIONS", tw_action_names());
    return added ? 0 : -1;
}

static PyMethodDef functions[] = {{"gpu_count", gpu_count, METH_NOARGS},
                                  {"gpu_allocate", gpu_allocate, METH_VARARGS},
                                  {"gpu_copy", gpu_copy, METH_VARARGS},
                                  {"gpu_free", gpu_free, METH_VARARGS},
                                  {"gpu_describe", gpu_describe, METH_VARARGS},
                                  {"gpu_time", gpu_time, METH_VARARGS},
                                  {"cache_read", cache_read, METH_VARARGS},
                                  {"cache_write", cache_write, METH_VARARGS},
                                  {"cache_clear", cache_clear, METH_NOARGS},
                                  {"cache_statistics", cache_statistics, METH_NOARGS},
                                  {"describe", tw_describe, METH_VARARGS},
                                  {"export", tw_export, METH_VARARGS},
                                  {"call_signature", tw_call_signature, METH_VARARGS},
                                  {"take_shortcut", tw_take_shortcut, METH_VARARGS},
                                  {0}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, populate}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tilewright._core", .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
