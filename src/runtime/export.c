/* Exported kernels: a C function that takes addresses and numbers, and passes them with each saved kernel to
 * tw_run_saved. The generated files include nothing of ours and use only that function, whose form never changes, so
 * they build against any later release. */
#include "emit/names.h"
#include "eval/value.h"
#include "ir/stmt.h"
#include "ir/text.h"
#include "runtime/kernel.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_passed(const tw_kernel *kernel, int index) {
    const tw_buffer *buffer = kernel->ir->parameters.items[index].buffer;
    return !buffer || !buffer->is_everywhere;
}

/* ---- Writing the files ---- */

typedef struct {
    tw_kernel *const *kernels;
    int count;
    const char *name;
    const tw_save_options *options;
} request;

#define FAIL(context, ...) tw_fail_as(context, TW_ERROR_ARGUMENT, (tw_position){0}, __VA_ARGS__)

static const char *c_type(tw_context *context, const tw_parameter_info *info) {
    if (tw_is_narrow_float(info->dtype))
        return info->is_tensor ? "void" : "float";
    if (tw_is_float(info->dtype))
        return info->dtype == TW_F32 ? "float" : "double";
    return info->dtype == TW_BOOL ? "bool" : tw_format(context, "%s_t", tw_dtypes[info->dtype].long_name);
}

static bool is_reserved(const char *name) {
    return tw_has_identifier("device stream values error kernels saved main size_t", name);
}

/* The parameters and sizes of the function. */
typedef struct {
    int count;
    int indices[TW_MAX_PARAMETERS]; /* in the first kernel's IR */
    tw_parameter_info infos[TW_MAX_PARAMETERS];
} signature;

static signature *signature_of(tw_context *context, const tw_kernel *kernel) {
    signature *made = TW_NEW(context, signature);
    for (int i = 0; i < kernel->ir->parameters.count; i++)
        if (is_passed(kernel, i)) {
            made->indices[made->count] = i;
            made->infos[made->count++] = kernel->infos[i];
        }
    return made;
}

/* With names that C can use. */
static const signature *common_signature(tw_context *context, const request *r) {
    if (r->count < 1)
        FAIL(context, "there is no kernel to export");
    signature *all = signature_of(context, r->kernels[0]);
    for (int k = 1; k < r->count; k++) {
        const signature *other = signature_of(context, r->kernels[k]);
        bool agrees = other->count == all->count;
        for (int i = 0; agrees && i < all->count; i++) {
            agrees = !strcmp(other->infos[i].name, all->infos[i].name) && other->infos[i].dtype == all->infos[i].dtype;
            all->infos[i].is_written |= other->infos[i].is_written;
        }
        if (!agrees)
            FAIL(context, "kernels that are exported as one function must have the same parameters");
    }
    tw_names names = {.context = context, .is_reserved = is_reserved};
    if (strcmp(tw_take_name(&names, r->name), r->name) != 0)
        FAIL(context, "'%s' cannot be the name of a C function\tuse letters, digits and underscores", r->name);
    for (int i = 0; i < all->count; i++)
        all->infos[i].name = tw_take_name(&names, all->infos[i].name);
    return all;
}

static const char *prototype(tw_context *context, const char *name, const signature *s) {
    tw_text text = {.context = context};
    tw_appendf(&text, "const char *%s(", name);
    for (const tw_parameter_info *info = s->infos; info < s->infos + s->count; info++)
        if (info->is_tensor)
            tw_appendf(&text, "%s%s *%s, ", info->is_written ? "" : "const ", c_type(context, info), info->name);
    for (const tw_parameter_info *info = s->infos; info < s->infos + s->count; info++)
        if (!info->is_tensor)
            tw_appendf(&text, "%s %s, ", c_type(context, info), info->name);
    tw_append(&text, "int device, void *stream)");
    return tw_string(&text);
}

/* `ir` has had its names made into identifiers, so none can end the comment. */
static void describe(tw_text *text, const tw_ir *ir, const tw_parameter *parameter, bool written) {
    const tw_buffer *buffer = parameter->buffer;
    if (!buffer && parameter->multiple > 1)
        tw_appendf(text, " *   %s: a multiple of %d\n", parameter->var->name, parameter->multiple);
    if (!buffer)
        return;
    tw_appendf(text, " *   %s: %s[", buffer->name, tw_dtypes[buffer->dtype].long_name);
    for (int axis = 0; axis < buffer->rank; axis++)
        tw_appendf(text, "%s%s", axis ? ", " : "", tw_print_expr(ir, buffer->shape[axis]));
    for (int axis = 0; axis < buffer->rank; axis++)
        tw_appendf(text, "%s%s", axis ? ", " : "], strides [", tw_print_expr(ir, buffer->strides[axis]));
    tw_append(text, written ? "], written\n" : "]\n");
}

static tw_blob write_header(tw_context *context, void *data) {
    const request *r = data;
    const signature *s = common_signature(context, r);
    tw_ir *ir = tw_clone_ir(context, r->kernels[0]->ir);
    for (int i = 0; i < s->count; i++) {
        tw_parameter *parameter = &ir->parameters.items[s->indices[i]];
        *(parameter->buffer ? &parameter->buffer->name : &parameter->var->name) = s->infos[i].name;
    }
    tw_text text = {.context = context};
    tw_appendf(&text,
               "/* Exported by Tilewright for the %s target. */\n"
               "#ifndef TW_EXPORTED_%s_H\n#define TW_EXPORTED_%s_H\n\n#include <stdbool.h>\n#include <stdint.h>\n\n"
               "#ifndef TW_HOST\n#define TW_HOST (-1)\n#endif\n\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
               "/* Queues the kernel on a stream of that device. With TW_HOST, simulates it on host memory.\n"
               " * Returns NULL, or why it failed, in text that lasts until this thread's next call.\n *\n",
               tw_target_names[r->kernels[0]->options.target], r->name, r->name);
    for (int i = 0; i < s->count; i++)
        describe(&text, ir, &ir->parameters.items[s->indices[i]], s->infos[i].is_written);
    tw_appendf(&text, " */\n%s;\n\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n", prototype(context, r->name, s));
    return (tw_blob){text.bytes, text.length};
}

static void write_literal(tw_text *text, tw_blob blob) {
    size_t line = text->length;
    tw_append(text, "    \"");
    for (size_t i = 0; i < blob.size; i++) {
        unsigned char byte = (unsigned char)blob.bytes[i];
        if (byte == '\n')
            tw_append(text, "\\n");
        else if (byte >= ' ' && byte <= '~' && !strchr("\"\\?", byte))
            tw_append_bytes(text, &blob.bytes[i], 1);
        else
            tw_appendf(text, "\\%03o", byte);
        if (i + 1 < blob.size && (byte == '\n' || text->length - line > 112)) {
            line = text->length + 2;
            tw_append(text, "\"\n    \"");
        }
    }
    tw_append(text, "\"");
}

static tw_blob write_source(tw_context *context, void *data) {
    const request *r = data;
    const signature *s = common_signature(context, r);
    tw_text text = {.context = context};
    tw_append(&text, "/* Exported by Tilewright. Link it with libtilewright, of this release or a later one. */\n"
                     "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n\n"
                     "const char *tw_run_saved(void **kernel, const void *saved, size_t size, const void *const "
                     "*values, int device, void *stream);\n");
    for (int k = 0; k < r->count; k++) {
        tw_appendf(&text, "\nstatic const char tw_saved_%d[] =\n", k);
        write_literal(&text, tw_save(context, r->kernels[k], r->options));
        tw_append(&text, ";\n");
    }
    tw_appendf(&text, "\n%s {\n    static void *kernels[%d];\n    const void *values[] = {",
               prototype(context, r->name, s), r->count);
    for (int i = 0; i < s->count; i++)
        tw_appendf(&text, "%s%s, ", s->infos[i].is_tensor ? "" : "&", s->infos[i].name);
    tw_append(&text, "NULL};\n    const char *error = NULL;\n");
    for (int k = 0; k < r->count; k++)
        tw_appendf(&text,
                   "    if (!error)\n        error = tw_run_saved(&kernels[%d], tw_saved_%d, sizeof tw_saved_%d - 1, "
                   "values, device, stream);\n",
                   k, k, k);
    tw_append(&text, "    return error;\n}\n");
    return (tw_blob){text.bytes, text.length};
}

bool tw_kernel_export(tw_kernel *const *kernels, int count, const char *name, const tw_save_options *options,
                      char **header, char **source, tw_diagnostic *error) {
    request r = {kernels, count, name, options};
    size_t size = 0;
    *header = tw_export_blob(write_header, &r, &size, error);
    *source = *header ? tw_export_blob(write_source, &r, &size, error) : NULL;
    if (!*source) {
        free(*header);
        *header = NULL;
    }
    return *source;
}

/* ---- Running them ---- */

static tw_argument read_scalar(tw_dtype dtype, const void *value) {
    if (!tw_is_float(dtype))
        return (tw_argument){TW_GIVEN_INTEGER, .integer = tw_read_value(dtype, value)};
    return (tw_argument){TW_GIVEN_REAL, .real = dtype == TW_F64 ? *(const double *)value : *(const float *)value};
}

/* Gives each tensor the shape that it is declared with, and leaves every check to the launch. */
static bool launch_bare(tw_kernel *kernel, const void *const *passed, tw_device device, void *stream,
                        tw_diagnostic *error) {
    const tw_ir *ir = kernel->ir;
    tw_value scalars[TW_MAX_PARAMETERS];
    tw_argument arguments[TW_MAX_PARAMETERS];
    const void *values[TW_MAX_PARAMETERS];
    for (int i = 0; i < ir->parameters.count; i++) {
        values[i] = is_passed(kernel, i) ? *passed++ : NULL;
        if (!kernel->infos[i].is_tensor && !tw_is_float(kernel->infos[i].dtype))
            scalars[ir->parameters.items[i].var->id] = tw_read_value(kernel->infos[i].dtype, values[i]);
    }
    for (int given = 0; given < kernel->given.count; given++) {
        int i = kernel->given.items[given];
        const tw_buffer *buffer = ir->parameters.items[i].buffer;
        if (!buffer) {
            arguments[given] = read_scalar(kernel->infos[i].dtype, values[i]);
            continue;
        }
        tw_tensor tensor = {(void *)values[i], buffer->dtype, device, .rank = buffer->rank};
        for (int axis = 0; axis < buffer->rank; axis++)
            if (!tw_evaluate_size(buffer->shape[axis], scalars, &tensor.shape[axis]) ||
                !tw_evaluate_size(buffer->strides[axis], scalars, &tensor.strides[axis]))
                return tw_diagnose(error, TW_ERROR_ARGUMENT, ir->position,
                                   "with these sizes, `%s` of `%s` is too large or divides by zero", buffer->name,
                                   ir->name);
        arguments[given] = (tw_argument){TW_GIVEN_TENSOR, .tensor = tensor};
    }
    return tw_kernel_launch(kernel, arguments, kernel->given.count, &(tw_launch_options){stream}, error);
}

static tw_kernel *open_once(void **slot, const void *saved, size_t size, tw_diagnostic *error) {
    void *_Atomic *shared = (void *_Atomic *)slot;
    void *known = *shared;
    if (known)
        return known;
    tw_kernel *opened = tw_kernel_open(saved, size, NULL, error);
    if (!opened || atomic_compare_exchange_strong(shared, &known, opened))
        return opened;
    tw_kernel_destroy(opened);
    return known;
}

const char *tw_run_saved(void **kernel, const void *saved, size_t size, const void *const *values, int device,
                         void *stream) {
    static _Thread_local char message[sizeof(tw_diagnostic) + 32];
    tw_diagnostic error;
    tw_kernel *opened = open_once(kernel, saved, size, &error);
    tw_device_kind kind = opened && opened->options.target == TW_TARGET_CUDA ? TW_DEVICE_CUDA : TW_DEVICE_NPU;
    if (opened && launch_bare(opened, values, (tw_device){device < 0 ? TW_DEVICE_HOST : kind, device}, stream, &error))
        return NULL;
    int length = error.line ? snprintf(message, sizeof message, "%s:%d: ", error.file, error.line) : 0;
    snprintf(message + length, sizeof message - (size_t)length, "%s%s%s", error.cause, *error.remedy ? "; " : "",
             error.remedy);
    return message;
}
