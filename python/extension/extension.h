/* tilewright._core: the C API, as it is, for Python. It uses only CPython's stable ABI; _core.pyi has the types. */
#ifndef TW_EXTENSION_H
#define TW_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tilewright.h"

extern PyType_Spec tw_builder_spec, tw_kernel_spec, tw_source_spec;

/* Raises the matching class of tilewright.errors. Returns NULL. */
PyObject *tw_raise(const tw_diagnostic *error);
/* The last step of a tp_dealloc. */
void tw_free_object(PyObject *self);
/* The names of the builder's actions, in order. */
PyObject *tw_action_names(void);

/* Reads one launch argument. `exporters` maps a type to the function that describes its objects; what that returns
 * is left in *keep, and must outlive the launch. */
bool tw_read_argument(PyObject *exporters, PyObject *object, const char *name, tw_argument *argument, PyObject **keep);

#endif
