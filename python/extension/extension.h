/* tilewright._core: the C API, as it is, for Python. It uses only CPython's stable ABI; _core.pyi has the types. */
#ifndef TW_EXTENSION_H
#define TW_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tilewright.h"

extern PyType_Spec tw_builder_spec, tw_kernel_spec, tw_source_spec, tw_called_spec, tw_indexed_spec;

/* Raises the matching class of tilewright.errors. Returns NULL. */
PyObject *tw_raise(const tw_diagnostic *error);
/* The last step of a tp_dealloc. */
void tw_free_object(PyObject *self);
/* The names of the builder's actions, in order. */
PyObject *tw_action_names(void);

/* ---- Each of these is false if it has raised an error. ---- */

/* Reads one launch argument. `exporters` maps a type to its exporter, which is either a function that describes its
 * objects, or a tuple of the following. What a function returns is left in *keep, and must outlive the launch. */
enum { TW_EXCHANGE_API, TW_IS_NEGATED, TW_STORAGE_OF, TW_BYTES_OF, TW_OFFSET_OF };
bool tw_read_argument(PyObject *exporters, PyObject *object, const char *name, tw_argument *argument, PyObject **keep);
/* Each of those but the first is a method, and the same bound to any tensor or else None. Gives a new reference. */
PyObject *tw_ask(PyObject *exporter, int question, PyObject *object);
bool tw_read_number(PyObject *object, tw_argument *argument);
/* For an exporter that is a tuple: whether the tensor's memory holds its values, and where. */
bool tw_check_exchanged(PyObject *exporter, PyObject *object);
bool tw_read_exchanged(PyObject *exporter, PyObject *object, tw_tensor *tensor);
/* `exporter` may be NULL. `stream_of` is asked where that has no answer. */
bool tw_find_stream(PyObject *exporter, PyObject *stream_of, PyObject *tensor, tw_device device, void **stream);
/* Without the GIL, and so that Ctrl-C stops a simulator. */
bool tw_launch(PyObject *kernel, const tw_argument *arguments, int count, tw_launch_options *options);

const char *tw_dtype_name(tw_dtype dtype);
int tw_element_bytes(tw_dtype dtype);

/* Functions of the module. */
PyObject *tw_call_signature(PyObject *module, PyObject *given);
PyObject *tw_take_shortcut(PyObject *module, PyObject *given);
PyObject *tw_describe(PyObject *module, PyObject *args);
PyObject *tw_export(PyObject *module, PyObject *args);

#endif
