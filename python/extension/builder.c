/* Builder: operands are None, bools, ints, floats, strings, lists and slices, and a handle is (is a tile, number). */
#include "extension.h"

#include "tilewright_triton.h"

typedef struct {
    PyObject base;
    tw_builder *builder;
} builder_object;

static void release(const tw_operand *operand) {
    if (operand->kind != TW_OPERAND_LIST && operand->kind != TW_OPERAND_SLICE)
        return;
    for (int i = 0; i < operand->count; i++)
        release(&operand->items[i]);
    PyMem_Free((void *)operand->items);
}

static bool read_operand(PyObject *object, tw_operand *operand);

static bool read_items(PyObject *object, tw_operand_kind kind, Py_ssize_t count, tw_operand *operand) {
    static const char *const slice_parts[] = {"start", "stop", "step"};
    tw_operand *items = count <= INT_MAX ? PyMem_Calloc((size_t)count, sizeof *items) : NULL;
    if (!items)
        return PyErr_NoMemory();
    *operand = (tw_operand){.kind = kind, .count = (int)count, .items = items};
    bool is_read = true;
    for (int i = 0; is_read && i < count; i++) {
        PyObject *item =
            kind == TW_OPERAND_SLICE ? PyObject_GetAttrString(object, slice_parts[i]) : PySequence_GetItem(object, i);
        is_read = item && read_operand(item, &items[i]);
        Py_XDECREF(item);
    }
    return is_read;
}

static bool read_operand(PyObject *object, tw_operand *operand) {
    int overflow, kind;
    if (object == Py_None)
        return true;
    if (PyList_Check(object))
        return read_items(object, TW_OPERAND_LIST, PyList_Size(object), operand);
    if (PySlice_Check(object))
        return read_items(object, TW_OPERAND_SLICE, 3, operand);
    if (PyLong_Check(object)) {
        operand->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        operand->kind = PyBool_Check(object) ? TW_OPERAND_BOOL : overflow ? TW_OPERAND_UNSIGNED : TW_OPERAND_INTEGER;
        if (overflow)
            operand->integer = (int64_t)PyLong_AsUnsignedLongLong(object);
    } else if (PyFloat_Check(object)) {
        *operand = (tw_operand){.kind = TW_OPERAND_REAL, .real = PyFloat_AsDouble(object)};
    } else if (PyUnicode_Check(object)) {
        *operand = (tw_operand){.kind = TW_OPERAND_TEXT, .text = PyUnicode_AsUTF8AndSize(object, NULL)};
    } else {
        long long handle;
        if (PyArg_ParseTuple(object, "pL", &kind, &handle))
            *operand = (tw_operand){.kind = kind ? TW_OPERAND_TILE : TW_OPERAND_SCALAR, .integer = handle};
    }
    return !PyErr_Occurred();
}

static PyObject *write_operand(const tw_operand *operand) {
    switch (operand->kind) {
    case TW_OPERAND_BOOL: return PyBool_FromLong(operand->integer != 0);
    case TW_OPERAND_INTEGER: return PyLong_FromLongLong(operand->integer);
    case TW_OPERAND_TEXT: return PyUnicode_DecodeFSDefault(operand->text);
    case TW_OPERAND_SCALAR: return Py_BuildValue("OL", Py_False, (long long)operand->integer);
    case TW_OPERAND_TILE: return Py_BuildValue("OL", Py_True, (long long)operand->integer);
    case TW_OPERAND_LIST: break;
    default: Py_RETURN_NONE;
    }
    PyObject *list = PyList_New(operand->count);
    for (int i = 0; list && i < operand->count; i++) {
        PyObject *item = write_operand(&operand->items[i]);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* TileLang's actions go by number, and Triton's by name. */
static PyObject *build(PyObject *self, PyObject *args) {
    int line;
    PyObject *action, *file, *list, *made = NULL;
    if (!PyArg_ParseTuple(args, "OO&iO!", &action, PyUnicode_FSConverter, &file, &line, &PyList_Type, &list))
        return NULL;
    tw_operand operands = {0}, result;
    tw_diagnostic error;
    const char *name = PyUnicode_Check(action) ? PyUnicode_AsUTF8AndSize(action, NULL) : NULL;
    long number = PyUnicode_Check(action) ? 0 : PyLong_AsLong(action);
    if (!PyErr_Occurred() && read_operand(list, &operands)) {
        tw_builder *builder = ((builder_object *)self)->builder;
        const char *path = PyBytes_AsString(file);
        bool built =
            name ? tw_build_triton(builder, name, path, line, operands.items, operands.count, &result, &error)
                 : tw_build(builder, (tw_action)number, path, line, operands.items, operands.count, &result, &error);
        made = built ? write_operand(&result) : tw_raise(&error);
    }
    release(&operands);
    Py_DECREF(file);
    return made;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    builder_object *self = (builder_object *)PyType_GenericNew(type, args, keywords);
    if (!self)
        return NULL;
    self->builder = tw_builder_create();
    if (self->builder)
        return &self->base;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void destroy(PyObject *self) {
    tw_builder_destroy(((builder_object *)self)->builder);
    tw_free_object(self);
}

PyObject *tw_action_names(void) {
    tw_operand names[TW_BUILD_ACTION_COUNT];
    for (int i = 0; i < TW_BUILD_ACTION_COUNT; i++)
        names[i] = (tw_operand){.kind = TW_OPERAND_TEXT, .text = tw_action_name((tw_action)i)};
    return write_operand(&(tw_operand){.kind = TW_OPERAND_LIST, .count = TW_BUILD_ACTION_COUNT, .items = names});
}

static PyMethodDef methods[] = {{"build", build, METH_VARARGS}, {0}};
static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec tw_builder_spec = {"tilewright._core.Builder", sizeof(builder_object), 0, Py_TPFLAGS_DEFAULT, slots};
