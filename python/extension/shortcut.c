/* Repeats a call that Python has seen before; shortcuts.py has the idea and the forms of a table and a plan.
 *
 * A call's signature is all that Python may have decided on: each constant's value, each tensor's type, device and
 * layout, and the kind of each number that is passed on. Addresses are not in it: tw_kernel_launch checks those. */
#include "extension.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 128, MOST_WORDS = 1024, DEEPEST_TUPLE = 4, GRID_IS_FUNCTION = -1 };
enum { PLANS, RUN_TIME_POSITIONS, RUN_TIME_NAMES, EXPORTERS, STREAM_OF, REACHES_STORAGE };
enum { SIGNATURE, KERNELS, STEPS, RETURNED, VALUE, GUARDS };

/* The positional arguments, then the keywords, then the extents of a grid. Every reference is borrowed. */
typedef struct {
    PyObject *table;
    int positional, given, count;
    PyObject *objects[MOST_ARGUMENTS], *names[MOST_ARGUMENTS];

    PyObject *exporters, *first_tensor, *first_exporter; /* the last two are NULL if there is no tensor */
    bool reaches_storage;
    tw_device device;
    tw_argument arguments[MOST_ARGUMENTS];
    int length;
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
    argument->given = TW_GIVEN_INTEGER;
    argument->integer = value;
    int kind =
        (value == 0) | (value == 1) << 1 | (value % 16 == 0) << 2 | (value < 0) << 3 | (value == (int32_t)value) << 4;
    return !overflow && add(c, (uintptr_t)Py_TYPE(object)) && add(c, (uint64_t)kind);
}

/* Negative if it fails. */
static int64_t ask(PyObject *exporter, int question, PyObject *object) {
    PyObject *number = object ? tw_ask(exporter, question, object) : NULL;
    int64_t answer = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return answer;
}

/* Widens a tensor to all of its storage, as a pointer reaches. */
static bool add_storage(call *c, PyObject *object, PyObject *exporter, tw_tensor *tensor) {
    int64_t element = tw_element_bytes(tensor->dtype), span = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        span += (tensor->shape[axis] - 1) * tensor->strides[axis];
    PyObject *storage = tw_ask(exporter, TW_STORAGE_OF, object);
    int64_t bytes = ask(exporter, TW_BYTES_OF, storage);
    Py_XDECREF(storage);
    if (bytes < 0 || !tensor->data)
        return false;
    int64_t offset = span * element == bytes ? 0 : ask(exporter, TW_OFFSET_OF, object);
    tensor->data = (char *)tensor->data - offset * element;
    tensor->rank = 1;
    tensor->shape[0] = bytes / element;
    tensor->strides[0] = 1;
    return offset >= 0 && add(c, (uint64_t)bytes) && add(c, (uint64_t)offset);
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

static bool add_given(call *c) {
    c->exporters = PyTuple_GetItem(c->table, EXPORTERS);
    c->reaches_storage = Py_IsTrue(PyTuple_GetItem(c->table, REACHES_STORAGE));
    c->first_tensor = NULL;
    c->device = (tw_device){TW_DEVICE_HOST};
    c->count = c->length = 0;
    PyObject *run_time_names = PyTuple_GetItem(c->table, RUN_TIME_NAMES);
    char *is_run_time = NULL;
    Py_ssize_t named = 0;
    const char *target = getenv("TILEWRIGHT_TARGET");
    bool is_added = c->given <= MOST_ARGUMENTS - 3 &&
                    !PyBytes_AsStringAndSize(PyTuple_GetItem(c->table, RUN_TIME_POSITIONS), &is_run_time, &named) &&
                    c->positional <= named && add_bytes(c, target ? target : "", target ? strlen(target) : 0) &&
                    add(c, (uint64_t)c->positional << 32 | (uint64_t)c->given);
    for (int i = 0; is_added && i < c->given; i++)
        is_added = i < c->positional
                       ? add_argument(c, c->objects[i], is_run_time[i])
                       : add_text(c, c->names[i]) &&
                             add_argument(c, c->objects[i], PySet_Contains(run_time_names, c->names[i]) > 0);
    return is_added;
}

static bool add_grid(call *c, PyObject *grid) {
    bool is_tuple = PyTuple_CheckExact(grid);
    if (!is_tuple && !PyList_CheckExact(grid))
        return PyCallable_Check(grid) && add(c, (uint64_t)GRID_IS_FUNCTION);
    Py_ssize_t count = is_tuple ? PyTuple_Size(grid) : PyList_Size(grid);
    bool is_added = count <= 3;
    for (Py_ssize_t i = 0; is_added && i < count; i++) {
        PyObject *extent = is_tuple ? PyTuple_GetItem(grid, i) : PyList_GetItem(grid, i);
        is_added = PyLong_CheckExact(extent) && add_argument(c, extent, true);
    }
    return is_added;
}

/* `keywords` may be NULL. */
static void gather(call *c, PyObject *table, PyObject *args, PyObject *keywords) {
    c->table = table;
    c->given = c->positional = (int)PyTuple_Size(args);
    for (int i = 0; i < c->positional && i < MOST_ARGUMENTS; i++)
        c->objects[i] = PyTuple_GetItem(args, i);
    for (Py_ssize_t at = 0; keywords && c->given < MOST_ARGUMENTS &&
                            PyDict_Next(keywords, &at, &c->names[c->given], &c->objects[c->given]);)
        c->given++;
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

PyObject *tw_call_signature(PyObject *module, PyObject *given) {
    (void)module;
    call c;
    PyObject *table, *args, *keywords, *grid;
    if (!PyArg_ParseTuple(given, "O!O!O!O", &PyTuple_Type, &table, &PyTuple_Type, &args, &PyDict_Type, &keywords,
                          &grid))
        return NULL;
    gather(&c, table, args, keywords);
    if (!add_given(&c) || !add_grid(&c, grid))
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

/* A new reference, or NULL. */
static PyObject *find_plan(const call *c) {
    PyObject *hash = hash_of(c);
    PyObject *plan = hash ? Py_XNewRef(PyDict_GetItem(PyTuple_GetItem(c->table, PLANS), hash)) : NULL;
    Py_XDECREF(hash);
    if (plan && !applies(c, plan))
        Py_CLEAR(plan);
    return plan;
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

static PyObject *follow(const call *c, PyObject *plan) {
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
        going = tw_find_stream(c->first_exporter, PyTuple_GetItem(c->table, STREAM_OF), c->first_tensor, c->device,
                               &options.stream);
    for (Py_ssize_t i = 0; going && i < PyTuple_Size(kernels); i++)
        going = tw_launch(PyTuple_GetItem(kernels, i), arguments, count, &options);
    PyObject *result = going ? result_of(plan, made) : NULL;
    while (taken)
        Py_XDECREF(made[--taken]);
    return result;
}

/* The result, or NotImplemented. */
static PyObject *take(const call *c, bool has_signature) {
    PyObject *plan = has_signature ? find_plan(c) : NULL;
    PyObject *result = plan ? follow(c, plan) : decline();
    Py_XDECREF(plan);
    return result;
}

PyObject *tw_take_shortcut(PyObject *module, PyObject *given) {
    (void)module;
    call c;
    PyObject *table, *args, *keywords;
    if (!PyArg_ParseTuple(given, "O!O!O!", &PyTuple_Type, &table, &PyTuple_Type, &args, &PyDict_Type, &keywords))
        return NULL;
    gather(&c, table, args, keywords);
    return take(&c, add_given(&c));
}

/* ---- Two base classes, so that not even a frame of Python's comes between. Their objects have `_table`, and `_missed`
 * for the calls that have no plan. ---- */

static PyObject *table_of(PyObject *self) {
    static PyObject *name;
    name = name ? name : PyUnicode_InternFromString("_table");
    return name ? PyObject_GenericGetAttr(self, name) : NULL;
}

static PyObject *call_object(PyObject *self, PyObject *args, PyObject *keywords) {
    call c;
    PyObject *table = table_of(self);
    if (!table)
        return NULL;
    gather(&c, table, args, keywords);
    PyObject *result = take(&c, add_given(&c));
    Py_DECREF(table);
    if (result != Py_NotImplemented)
        return result;
    Py_DECREF(result);
    return PyObject_CallMethod(self, "_missed", "ON", args, keywords ? Py_NewRef(keywords) : PyDict_New());
}

/* The plan for a grid that is a function has the dictionary to call it with, and as steps, a name and a number for each
 * argument that is to be put in that. */
static PyObject *ask_grid(const call *c, PyObject *plan, PyObject *function) {
    PyObject *steps = PyTuple_GetItem(plan, STEPS), *named = PyDict_Copy(PyTuple_GetItem(plan, VALUE));
    for (Py_ssize_t i = PyTuple_Size(steps) - 2; named && i >= 0; i -= 2)
        if (PyDict_SetItem(named, PyTuple_GetItem(steps, i), c->objects[PyLong_AsLong(PyTuple_GetItem(steps, i + 1))]))
            Py_CLEAR(named);
    PyObject *grid = named ? PyObject_CallFunctionObjArgs(function, named, NULL) : NULL;
    Py_XDECREF(named);
    return grid;
}

/* Replaces a grid that is a function with its extents, once those are known. */
static PyObject *take_on_grid(call *c, PyObject **grid) {
    bool has_signature = add_given(c) && add_grid(c, *grid);
    if (has_signature && !PyTuple_CheckExact(*grid) && !PyList_CheckExact(*grid)) {
        PyObject *plan = find_plan(c), *function = *grid;
        if (!plan)
            return decline();
        *grid = ask_grid(c, plan, function);
        Py_DECREF(function);
        Py_DECREF(plan);
        if (!*grid)
            return NULL;
        c->length--;
        has_signature = !PyCallable_Check(*grid) && add_grid(c, *grid);
    }
    return take(c, has_signature);
}

/* `bound` is the object and the grid. */
static PyObject *launch_on_grid(PyObject *bound, PyObject *const *objects, Py_ssize_t count, PyObject *names) {
    call c;
    PyObject *self = PyTuple_GetItem(bound, 0);
    if (!(c.table = table_of(self)))
        return NULL;
    c.positional = (int)count;
    c.given = (int)(count + (names ? PyTuple_Size(names) : 0));
    for (int i = 0; i < c.given && i < MOST_ARGUMENTS; i++) {
        c.objects[i] = objects[i];
        c.names[i] = i < count ? NULL : PyTuple_GetItem(names, i - count);
    }
    PyObject *grid = Py_NewRef(PyTuple_GetItem(bound, 1)), *result = take_on_grid(&c, &grid);
    Py_DECREF(c.table);
    if (result == Py_NotImplemented) {
        Py_DECREF(result);
        PyObject *args = PyTuple_New(count), *keywords = PyDict_New();
        bool is_whole = args && keywords;
        for (int i = 0; is_whole && i < c.given; i++)
            is_whole = !(i < count ? PyTuple_SetItem(args, i, Py_NewRef(objects[i]))
                                   : PyDict_SetItem(keywords, PyTuple_GetItem(names, i - count), objects[i]));
        result = is_whole ? PyObject_CallMethod(self, "_missed", "OOO", args, keywords, grid) : NULL;
        Py_XDECREF(args);
        Py_XDECREF(keywords);
    }
    Py_XDECREF(grid);
    return result;
}

static PyObject *bind_grid(PyObject *self, PyObject *grid) {
    static PyMethodDef launch = {"tilewright_launch", (PyCFunction)(void (*)(void))launch_on_grid,
                                 METH_FASTCALL | METH_KEYWORDS};
    PyObject *bound = PyTuple_Pack(2, self, grid), *function = bound ? PyCFunction_New(&launch, bound) : NULL;
    Py_XDECREF(bound);
    return function;
}

PyType_Spec tw_called_spec = {"tilewright._core.Called", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                              (PyType_Slot[]){{Py_tp_call, call_object}, {0}}};
PyType_Spec tw_indexed_spec = {"tilewright._core.Indexed", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                               (PyType_Slot[]){{Py_mp_subscript, bind_grid}, {0}}};
