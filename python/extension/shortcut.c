/* Repeats a call that Python has seen before; shortcuts.py has the idea and the forms of a table and a plan.
 *
 * A call's signature is all that Python may have decided on: each constant's value, each tensor's type, device and
 * layout, and the kind of each number that is passed on. Addresses are not in it: tw_kernel_launch checks those. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 128, MOST_WORDS = 1024, DEEPEST_TUPLE = 4 };
enum { PLANS, RUN_TIME_POSITIONS, RUN_TIME_NAMES, EXPORTERS, STREAM_OF, REACHES_STORAGE };
enum { SIGNATURE, KERNELS, STEPS, RETURNED, VALUE, GUARDS };

typedef struct {
    PyObject *exporters;
    bool reaches_storage;
    PyObject *first_tensor, *first_exporter; /* borrowed; NULL if there is no tensor */
    tw_device device;
    int count, length;
    tw_argument arguments[MOST_ARGUMENTS];
    uint64_t words[MOST_WORDS];
} call;

/* ---- The signature. Each function here is false if the call can have none, and may then have set an error. ---- */

static bool add(call *c, uint64_t word) {
    if (c->length == MOST_WORDS)
        return false;
    c->words[c->length++] = word;
    return true;
}

static bool add_bytes(call *c, const void *bytes, size_t size) {
    size_t words = size / 8 + 1;
    if (!add(c, size) || words > (size_t)(MOST_WORDS - c->length))
        return false;
    c->words[(size_t)c->length + words - 1] = 0;
    memcpy(&c->words[c->length], bytes, size);
    c->length += (int)words;
    return true;
}

static bool add_text(call *c, PyObject *text) {
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
    return bytes && add_bytes(c, bytes, (size_t)size);
}

/* Any other object goes by its identity, which the plan keeps alive, and by its hash, in case it can change. */
static bool add_constant(call *c, PyObject *object, int depth) {
    if (!add(c, (uintptr_t)Py_TYPE(object)))
        return false;
    if (PyLong_CheckExact(object)) {
        int overflow = 0;
        return add(c, (uint64_t)PyLong_AsLongLongAndOverflow(object, &overflow)) && !overflow;
    }
    if (PyFloat_CheckExact(object))
        return add_bytes(c, &(double){PyFloat_AsDouble(object)}, sizeof(double));
    if (PyUnicode_Check(object))
        return add_text(c, object);
    if (PyTuple_CheckExact(object)) {
        Py_ssize_t count = PyTuple_Size(object);
        bool is_added = depth < DEEPEST_TUPLE && add(c, (uint64_t)count);
        for (Py_ssize_t i = 0; is_added && i < count; i++)
            is_added = add_constant(c, PyTuple_GetItem(object, i), depth + 1);
        return is_added;
    }
    Py_hash_t hash = PyObject_Hash(object);
    return hash != -1 && add(c, (uintptr_t)object) && add(c, (uint64_t)hash);
}

/* No coarser than what triton/arguments.py specialises on. */
static bool add_integer(call *c, PyObject *object, tw_argument *argument) {
    int overflow = 0;
    int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    *argument = (tw_argument){TW_GIVEN_INTEGER, .integer = value};
    int kind =
        (value == 0) | (value == 1) << 1 | (value % 16 == 0) << 2 | (value < 0) << 3 | (value == (int32_t)value) << 4;
    return !overflow && add(c, (uintptr_t)Py_TYPE(object)) && add(c, (uint64_t)kind);
}

/* Takes over the reference to the number. */
static bool add_count(call *c, PyObject *number, int64_t *count) {
    *count = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return *count >= 0 && add(c, (uint64_t)*count);
}

/* Widens a tensor to all of its storage, as a pointer reaches. */
static bool add_storage(call *c, PyObject *object, PyObject *exporter, tw_tensor *tensor) {
    int64_t bytes = 0, offset = 0, element = tw_element_bytes(tensor->dtype);
    PyObject *storage = PyObject_CallFunctionObjArgs(PyTuple_GetItem(exporter, TW_STORAGE_OF), object, NULL);
    bool is_added =
        storage &&
        add_count(c, PyObject_CallFunctionObjArgs(PyTuple_GetItem(exporter, TW_BYTES_OF), storage, NULL), &bytes) &&
        add_count(c, PyObject_CallFunctionObjArgs(PyTuple_GetItem(exporter, TW_OFFSET_OF), object, NULL), &offset) &&
        tensor->data;
    Py_XDECREF(storage);
    if (is_added)
        *tensor = (tw_tensor){(char *)tensor->data - offset * element,
                              tensor->dtype,
                              tensor->device,
                              .rank = 1,
                              .shape = {bytes / element},
                              .strides = {1}};
    return is_added;
}

static bool add_tensor(call *c, PyObject *object, PyObject *exporter, tw_argument *argument) {
    tw_tensor *tensor = &argument->tensor;
    argument->given = TW_GIVEN_TENSOR;
    if (!tw_check_exchanged(exporter, object) || !tw_read_exchanged(exporter, object, tensor))
        return false;
    if (!c->first_tensor) {
        c->first_tensor = object;
        c->first_exporter = exporter;
        c->device = tensor->device;
    }
    bool is_added = tensor->device.kind == c->device.kind && add(c, (uintptr_t)Py_TYPE(object)) &&
                    add(c, (uint64_t)tensor->device.index << 32 | (uint64_t)tensor->device.kind << 16 |
                               (uint64_t)tensor->dtype << 8 | (uint64_t)tensor->rank);
    if (c->reaches_storage)
        return is_added && add_storage(c, object, exporter, tensor);
    for (int axis = 0; is_added && axis < tensor->rank; axis++)
        is_added = add(c, (uint64_t)tensor->shape[axis]) && add(c, (uint64_t)tensor->strides[axis]);
    return is_added;
}

static bool add_argument(call *c, PyObject *object, bool is_run_time) {
    if (c->count == MOST_ARGUMENTS)
        return false;
    tw_argument *argument = &c->arguments[c->count++];
    argument->given = TW_GIVEN_NOTHING;
    if (!is_run_time || Py_IsNone(object))
        return add_constant(c, object, 0);
    if (PyLong_CheckExact(object) || PyBool_Check(object))
        return add_integer(c, object, argument);
    if (PyFloat_CheckExact(object)) {
        *argument = (tw_argument){TW_GIVEN_REAL, .real = PyFloat_AsDouble(object)};
        return add(c, (uintptr_t)Py_TYPE(object));
    }
    PyObject *exporter = PyDict_GetItem(c->exporters, (PyObject *)Py_TYPE(object));
    return exporter && PyTuple_CheckExact(exporter) && add_tensor(c, object, exporter, argument);
}

/* `given` is the table, the positional arguments, the keywords and a grid. The last three are numbered in that order.
 */
static bool read_call(call *c, PyObject *const *given) {
    PyObject *table = given[0], *args = given[1], *keywords = given[2], *grid = given[3], *name, *value;
    c->exporters = PyTuple_GetItem(table, EXPORTERS);
    c->reaches_storage = Py_IsTrue(PyTuple_GetItem(table, REACHES_STORAGE));
    c->first_tensor = NULL;
    c->device = (tw_device){TW_DEVICE_HOST};
    c->count = c->length = 0;
    char *is_run_time = NULL;
    const char *target = getenv("TILEWRIGHT_TARGET");
    Py_ssize_t named = 0, count = PyTuple_Size(args), at = 0;
    bool is_added = !PyBytes_AsStringAndSize(PyTuple_GetItem(table, RUN_TIME_POSITIONS), &is_run_time, &named) &&
                    count <= named && add_bytes(c, target ? target : "", target ? strlen(target) : 0) &&
                    add(c, (uint64_t)count << 32 | (uint64_t)PyDict_Size(keywords));
    for (Py_ssize_t i = 0; is_added && i < count; i++)
        is_added = add_argument(c, PyTuple_GetItem(args, i), is_run_time[i]);
    while (is_added && PyDict_Next(keywords, &at, &name, &value))
        is_added = add_text(c, name) &&
                   add_argument(c, value, PySet_Contains(PyTuple_GetItem(table, RUN_TIME_NAMES), name) > 0);
    bool is_tuple = PyTuple_Check(grid);
    count = is_tuple ? PyTuple_Size(grid) : PyList_Check(grid) ? PyList_Size(grid) : -1;
    for (Py_ssize_t i = 0; is_added && i < count; i++)
        is_added = add_argument(c, is_tuple ? PyTuple_GetItem(grid, i) : PyList_GetItem(grid, i), true);
    return is_added && count >= 0;
}

static PyObject *hash_of(const call *c) {
    uint64_t hash = 0;
    for (int i = 0; i < c->length; i++)
        hash = ((hash << 7 | hash >> 57) + c->words[i]) * 0x9e3779b97f4a7c15;
    return PyLong_FromUnsignedLongLong(hash >> 4);
}

/* The general path will meet any ordinary error again, and say it better. */
static PyObject *decline(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    PyErr_Clear();
    Py_RETURN_NOTIMPLEMENTED;
}

static bool is_well_formed(PyObject *const *given, Py_ssize_t count) {
    if (count == 4 && PyTuple_Check(given[0]) && PyTuple_Size(given[0]) == REACHES_STORAGE + 1 &&
        PyTuple_Check(given[1]) && PyDict_Check(given[2]))
        return true;
    PyErr_SetString(PyExc_TypeError, "expected a table, arguments, keywords and a grid");
    return false;
}

PyObject *tw_call_signature(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    (void)module;
    call c;
    if (!is_well_formed(given, count))
        return NULL;
    if (!read_call(&c, given))
        return decline();
    return Py_BuildValue("Ny#", hash_of(&c), (const char *)c.words, (Py_ssize_t)c.length * 8);
}

/* ---- Following a plan ---- */

static bool applies(const call *c, PyObject *plan) {
    char *words = NULL;
    Py_ssize_t size = 0;
    bool holds = !PyBytes_AsStringAndSize(PyTuple_GetItem(plan, SIGNATURE), &words, &size) &&
                 size == (Py_ssize_t)c->length * 8 && memcmp(words, c->words, (size_t)size) == 0;
    PyObject *guards = PyTuple_GetItem(plan, GUARDS);
    for (Py_ssize_t i = PyTuple_Size(guards) - 1; holds && i >= 0; i--) {
        PyObject *guard = PyTuple_GetItem(guards, i), *now = PyObject_CallNoArgs(PyTuple_GetItem(guard, 0));
        holds = now == PyTuple_GetItem(guard, 1);
        Py_XDECREF(now);
    }
    return holds;
}

static bool take_step(const call *c, PyObject *step, tw_argument *argument, PyObject **made) {
    if (PyLong_CheckExact(step)) {
        *argument = c->arguments[PyLong_AsLong(step)];
        return true;
    }
    if (PyTuple_Size(step) == 1)
        return tw_read_number(PyTuple_GetItem(step, 0), argument);
    PyObject *keywords = PyTuple_GetItem(step, 2);
    *made = PyObject_Call(PyTuple_GetItem(step, 0), PyTuple_GetItem(step, 1), Py_IsNone(keywords) ? NULL : keywords);
    argument->given = TW_GIVEN_TENSOR;
    return *made && tw_read_exchanged(c->first_exporter, *made, &argument->tensor);
}

static PyObject *result_of(PyObject *plan, PyObject *const *made) {
    PyObject *returned = PyTuple_GetItem(plan, RETURNED);
    Py_ssize_t count = PyTuple_Size(returned);
    if (count < 2)
        return Py_NewRef(count ? made[PyLong_AsLong(PyTuple_GetItem(returned, 0))] : PyTuple_GetItem(plan, VALUE));
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++)
        PyList_SetItem(list, i, Py_NewRef(made[PyLong_AsLong(PyTuple_GetItem(returned, i))]));
    return list;
}

static PyObject *follow(const call *c, PyObject *table, PyObject *plan) {
    PyObject *steps = PyTuple_GetItem(plan, STEPS), *kernels = PyTuple_GetItem(plan, KERNELS);
    int count = (int)PyTuple_Size(steps), taken = 0;
    if (count > MOST_ARGUMENTS)
        return decline();
    tw_argument arguments[MOST_ARGUMENTS];
    PyObject *made[MOST_ARGUMENTS];
    tw_launch_options options = {0};
    bool going = true;
    for (; going && taken < count; taken++) {
        made[taken] = NULL;
        going = take_step(c, PyTuple_GetItem(steps, taken), &arguments[taken], &made[taken]);
    }
    if (going && count && c->first_tensor)
        going = tw_find_stream(c->first_exporter, PyTuple_GetItem(table, STREAM_OF), c->first_tensor, c->device,
                               &options.stream);
    for (Py_ssize_t i = 0; going && i < PyTuple_Size(kernels); i++)
        going = tw_launch(PyTuple_GetItem(kernels, i), arguments, count, &options);
    PyObject *result = going ? result_of(plan, made) : NULL;
    while (taken)
        Py_XDECREF(made[--taken]);
    return result;
}

PyObject *tw_take_shortcut(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    (void)module;
    call c;
    if (!is_well_formed(given, count))
        return NULL;
    PyObject *hash = read_call(&c, given) ? hash_of(&c) : NULL;
    PyObject *plan = hash ? Py_XNewRef(PyDict_GetItem(PyTuple_GetItem(given[0], PLANS), hash)) : NULL;
    PyObject *result = plan && applies(&c, plan) ? follow(&c, given[0], plan) : decline();
    Py_XDECREF(plan);
    Py_XDECREF(hash);
    return result;
}
