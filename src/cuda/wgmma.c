#include "cuda/wgmma.h"

#include "base/text.h"
#include "cuda/lower.h"

#include <string.h>

enum { A_REGISTERS = 4 };

/* Each number between `before` and `after`, with commas. */
static const char *list_of(tw_context *context, const char *before, const char *after, int first, int count) {
    tw_text list = {context};
    for (int i = 0; i < count; i++)
        tw_appendf(&list, "%s%s%d%s", i ? ", " : "", before, first + i, after);
    return tw_string(&list);
}

static const char *definition_of(tw_context *context, const char *name, tw_wgmma_shape shape) {
    int count = shape.width / 2;
    const char *type = tw_dtypes[shape.dtype].name;
    tw_text text = {context};
    tw_appendf(&text, "template <> TW_DEVICE void %s(float *c, ", name);
    if (shape.a_in_registers)
        tw_appendf(&text, "const %s *a, uint64_t b, bool keep) {\n    uint32_t x[%d];\n    memcpy(x, a, sizeof x);\n",
                   tw_cuda_types[shape.dtype], A_REGISTERS);
    else
        tw_append(&text, "uint64_t a, uint64_t b, bool keep) {\n");
    tw_appendf(&text, "    asm volatile(\"{ .reg .pred keep; setp.ne.b32 keep, %%%d, 0; ", count);
    tw_appendf(&text, "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {%s}, ", shape.width, type, type,
               list_of(context, "%", "", 0, count));
    if (shape.a_in_registers)
        tw_appendf(&text, "{%s}, %%%d, keep, 1, 1, ", list_of(context, "%", "", count + 2, A_REGISTERS), count + 1);
    else
        tw_appendf(&text, "%%%d, %%%d, keep, 1, 1, %d, ", count + 2, count + 1, !shape.a_is_depth_major);
    tw_appendf(&text, "%d; }\"\n        : %s\n        : \"r\"((int)keep), \"l\"(b), %s);\n}\n", !shape.b_is_depth_major,
               list_of(context, "\"+f\"(c[", "])", 0, count),
               shape.a_in_registers ? list_of(context, "\"r\"(x[", "])", 0, A_REGISTERS) : "\"l\"(a)");
    return tw_string(&text);
}

const char *tw_define_wgmma(tw_compilation *compilation, tw_wgmma_shape shape) {
    tw_context *context = compilation->ir->context;
    const char *name = tw_format(context, "tw_wgmma<%d, %s, %d, %d>", shape.width, tw_cuda_types[shape.dtype],
                                 !shape.a_is_depth_major, !shape.b_is_depth_major);
    const char *definition = definition_of(context, name, shape);
    TW_EACH (known, compilation->program->definitions)
        if (strcmp(*known, definition) == 0)
            return name;
    TW_PUSH(context, compilation->program->definitions, definition);
    return name;
}
