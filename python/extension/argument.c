/* Launch arguments. A tensor arrives through DLPack's table of C functions; or as a DLPack capsule, which is borrowed
 * and not consumed; or where DLPack cannot describe it, as (address, dtype, GPU or -1, read-only, shape, strides). */
#include "extension.h"

#include <stdio.h>
#include <string.h>

/* DLPack's DLTensor, with which an unversioned capsule's DLManagedTensor begins. */
typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

/* DLPackExchangeAPI, of major version 1. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *managed_from_object, *managed_to_object;
    int (*describe)(void *object, dl_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_EXTENSION = 12, DL_CUDA_MANAGED = 13 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_BOOL = 6, DL_FLOAT8_E4M3FN = 10, DL_FLOAT8_E5M2 = 12 };

static const struct {
    const char *name;
    int code, bits;
} dtypes[TW_DTYPE_COUNT] = {
    [TW_BOOL] = {"bool", DL_BOOL, 8},
    [TW_I8] = {"int8", DL_INT, 8},
    [TW_I16] = {"int16", DL_INT, 16},
    [TW_I32] = {"int32", DL_INT, 32},
    [TW_I64] = {"int64", DL_INT, 64},
    [TW_U8] = {"uint8", DL_UINT, 8},
    [TW_U16] = {"uint16", DL_UINT, 16},
    [TW_U32] = {"uint32", DL_UINT, 32},
    [TW_U64] = {"uint64", DL_UINT, 64},
    [TW_F8E4M3] = {"float8_e4m3fn", DL_FLOAT8_E4M3FN, 8},
    [TW_F8E5M2] = {"float8_e5m2", DL_FLOAT8_E5M2, 8},
    [TW_F16] = {"float16", DL_FLOAT, 16},
    [TW_BF16] = {"bfloat16", DL_BFLOAT, 16},
    [TW_F32] = {"float32", DL_FLOAT, 32},
    [TW_F64] = {"float64", DL_FLOAT, 64},
};

static bool refuse(const char *problem) {
    PyErr_SetString(PyExc_ValueError, problem);
    return false;
}

const char *tw_dtype_name(tw_dtype dtype) { return dtypes[dtype].name; }

int tw_element_bytes(tw_dtype dtype) { return dtypes[dtype].bits / 8; }

static bool read_dl_tensor(const dl_tensor *given, tw_tensor *tensor) {
    if (given->rank > TW_MAX_RANK)
        return refuse("it has more than 8 axes");
    int dtype = TW_DTYPE_COUNT - 1;
    while (dtype >= 0 && (dtypes[dtype].code != given->code || dtypes[dtype].bits != given->bits))
        dtype--;
    if (dtype < 0 || given->lanes != 1)
        return refuse("no kernel takes its dtype");
    /* Field by field, as a launch would notice the time to clear the axes that it lacks. */
    tensor->data = given->data ? (char *)given->data + given->byte_offset : NULL;
    tensor->dtype = (tw_dtype)dtype;
    tensor->rank = given->rank;
    tensor->read_only = false;
    tensor->device = (tw_device){TW_DEVICE_HOST};
    switch (given->device_type) {
    case DL_CPU: break;
    case DL_CUDA_HOST: tensor->device.kind = TW_DEVICE_PINNED; break;
    case DL_CUDA:
    case DL_CUDA_MANAGED: tensor->device = (tw_device){TW_DEVICE_CUDA, given->device_id}; break;
    case DL_EXTENSION: tensor->device = (tw_device){TW_DEVICE_NPU, given->device_id}; break;
    default: return refuse("it is on a kind of device that no target runs on");
    }
    uint64_t size = 1;
    for (int axis = given->rank - 1; axis >= 0; size *= (uint64_t)given->shape[axis--]) {
        tensor->shape[axis] = given->shape[axis];
        tensor->strides[axis] = given->strides ? given->strides[axis] : (int64_t)size;
    }
    return true;
}

static bool read_capsule(PyObject *capsule, tw_tensor *tensor) {
    const dl_tensor *given = PyCapsule_GetPointer(capsule, "dltensor");
    return given && read_dl_tensor(given, tensor);
}

static const dl_exchange *exchange_of(PyObject *exporter) {
    const dl_exchange *api = PyCapsule_GetPointer(PyTuple_GetItem(exporter, TW_EXCHANGE_API), "dlpack_exchange_api");
    while (api && api->major != 1)
        api = api->older;
    if (!api || !api->describe)
        refuse("its framework has no version 1 of DLPack's exchange API");
    return api && api->describe ? api : NULL;
}

/* A method's C function takes half the time that calling it through Python does. */
PyObject *tw_ask(PyObject *exporter, int question, PyObject *object) {
    PyObject *method = PyTuple_GetItem(exporter, question), *bound = PyTuple_GetItem(method, 1);
    if (PyCFunction_Check(bound) && PyCFunction_GetFlags(bound) == METH_NOARGS)
        return PyCFunction_GetFunction(bound)(object, NULL);
    return PyObject_CallFunctionObjArgs(PyTuple_GetItem(method, 0), object, NULL);
}

bool tw_check_exchanged(PyObject *exporter, PyObject *object) {
    PyObject *answer = tw_ask(exporter, TW_IS_NEGATED, object);
    bool is_negated = answer == Py_True;
    Py_XDECREF(answer);
    return is_negated ? refuse("its memory holds the negatives of its values; call `resolve_neg` first")
                      : answer != NULL;
}

bool tw_read_exchanged(PyObject *exporter, PyObject *object, tw_tensor *tensor) {
    const dl_exchange *api = exchange_of(exporter);
    dl_tensor given;
    return api && api->describe(object, &given) == 0 && read_dl_tensor(&given, tensor);
}

bool tw_find_stream(PyObject *exporter, PyObject *stream_of, PyObject *tensor, tw_device device, void **stream) {
    if (device.kind == TW_DEVICE_HOST)
        return true;
    if (exporter && PyTuple_Check(exporter) && device.kind == TW_DEVICE_CUDA) {
        const dl_exchange *api = exchange_of(exporter);
        return api && api->current_stream(DL_CUDA, device.index, stream) == 0;
    }
    PyObject *number = PyObject_CallFunction(stream_of, "Oi", tensor, device.index);
    *stream = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

static bool read_description(PyObject *description, tw_tensor *tensor) {
    PyObject *address, *shape, *strides;
    const char *name;
    int gpu, read_only, dtype = 0;
    if (!PyArg_ParseTuple(description, "OsipO!O!", &address, &name, &gpu, &read_only, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides))
        return false;
    while (dtype < TW_DTYPE_COUNT && strcmp(dtypes[dtype].name, name) != 0)
        dtype++;
    if (dtype == TW_DTYPE_COUNT)
        return refuse("no kernel takes its dtype");
    if (PyTuple_Size(shape) > TW_MAX_RANK || PyTuple_Size(shape) != PyTuple_Size(strides))
        return refuse("it has more than 8 axes");
    *tensor = (tw_tensor){.data = PyLong_AsVoidPtr(address),
                          .dtype = (tw_dtype)dtype,
                          .device = gpu < 0 ? (tw_device){TW_DEVICE_HOST, 0} : (tw_device){TW_DEVICE_CUDA, gpu},
                          .read_only = read_only,
                          .rank = (int)PyTuple_Size(shape)};
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        tensor->strides[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
    }
    return !PyErr_Occurred();
}

bool tw_read_number(PyObject *object, tw_argument *argument) {
    int overflow = 0;
    argument->given = PyFloat_Check(object) ? TW_GIVEN_REAL : TW_GIVEN_INTEGER;
    if (argument->given == TW_GIVEN_REAL)
        argument->real = PyFloat_AsDouble(object);
    else
        argument->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) {
        argument->given = TW_GIVEN_UNSIGNED;
        argument->integer = (int64_t)PyLong_AsUnsignedLongLong(object);
    }
    return !PyErr_Occurred();
}

static bool read_any(PyObject *exporters, PyObject *object, tw_argument *argument, PyObject **keep) {
    if (PyLong_Check(object) || PyFloat_Check(object))
        return tw_read_number(object, argument);
    PyObject *exporter = PyObject_GetItem(exporters, (PyObject *)Py_TYPE(object));
    if (exporter && PyTuple_Check(exporter)) {
        *keep = exporter;
        argument->given = TW_GIVEN_TENSOR;
        return tw_check_exchanged(exporter, object) && tw_read_exchanged(exporter, object, &argument->tensor);
    }
    *keep = exporter ? PyObject_CallFunctionObjArgs(exporter, object, NULL) : NULL;
    Py_XDECREF(exporter);
    if (!*keep)
        return false;
    if (PyLong_Check(*keep) || PyFloat_Check(*keep))
        return tw_read_number(*keep, argument);
    argument->given = TW_GIVEN_TENSOR;
    return PyTuple_Check(*keep) ? read_description(*keep, &argument->tensor) : read_capsule(*keep, &argument->tensor);
}

bool tw_read_argument(PyObject *exporters, PyObject *object, const char *name, tw_argument *argument, PyObject **keep) {
    argument->given = TW_GIVEN_NOTHING;
    if (object == Py_None || read_any(exporters, object, argument, keep))
        return true;
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *problem = PyObject_Str(value);
    const char *text = problem ? PyUnicode_AsUTF8AndSize(problem, NULL) : NULL;
    if (text) {
        tw_diagnostic error = {.kind = TW_ERROR_ARGUMENT};
        snprintf(error.cause, sizeof error.cause, "argument `%s` cannot be used: %.*s", name, (int)strcspn(text, "\n"),
                 text);
        tw_raise(&error);
    }
    Py_XDECREF(problem);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return false;
}
