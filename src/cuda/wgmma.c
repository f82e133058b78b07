#include "cuda/wgmma.h"

#include "base/text.h"
#include "cuda/lower.h"
#include "cuda/tiles.h"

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
    static const char *const types[TW_DTYPE_COUNT] = {
        [TW_F16] = "f16",     [TW_BF16] = "bf16", [TW_F32] = "tf32", [TW_F8E4M3] = "e4m3",
        [TW_F8E5M2] = "e5m2", [TW_I8] = "s8",     [TW_U8] = "u8"};
    int count = shape.width / 2;
    bool is_float = tw_is_float(shape.a);
    tw_text text = {context};
    tw_appendf(&text, "template <> TW_DEVICE void %s(%s *c, ", name, tw_cuda_types[is_float ? TW_F32 : TW_I32]);
    if (shape.a_in_registers)
        tw_appendf(&text, "const %s *a, uint64_t b, bool keep) {\n    uint32_t x[%d];\n    memcpy(x, a, sizeof x);\n",
                   tw_cuda_types[shape.a], A_REGISTERS);
    else
        tw_append(&text, "uint64_t a, uint64_t b, bool keep) {\n");
    tw_appendf(&text, "    asm volatile(\"{ .reg .pred keep; setp.ne.b32 keep, %%%d, 0; ", count);
    tw_appendf(&text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {%s}, ", shape.width, (int)tw_mma_depth(shape.a),
               is_float ? "f32" : "s32", types[shape.a], types[shape.b], list_of(context, "%", "", 0, count));
    tw_appendf(&text, shape.a_in_registers ? "{%s}" : "%s",
               list_of(context, "%", "", count + 2, shape.a_in_registers ? A_REGISTERS : 1));
    tw_appendf(&text, ", %%%d, keep%s", count + 1, is_float ? ", 1, 1" : "");
    if (tw_bytes(shape.a) == 2 && !shape.a_in_registers)
        tw_appendf(&text, ", %d", !shape.a_is_depth_major);
    if (tw_bytes(shape.a) == 2)
        tw_appendf(&text, ", %d", !shape.b_is_depth_major);
    tw_appendf(&text, "; }\"\n        : %s\n        : \"r\"((int)keep), \"l\"(b), %s);\n}\n",
               list_of(context, is_float ? "\"+f\"(c[" : "\"+r\"(c[", "])", 0, count),
               shape.a_in_registers ? list_of(context, "\"r\"(x[", "])", 0, A_REGISTERS) : "\"l\"(a)");
    return tw_string(&text);
}

const char *tw_define_wgmma(tw_compilation *compilation, tw_wgmma_shape shape) {
    tw_context *context = compilation->ir->context;
    const char *name = tw_format(context, "tw_wgmma<%d, %s, %d, %d%s%s>", shape.width, tw_cuda_types[shape.a],
                                 !shape.a_is_depth_major, !shape.b_is_depth_major, shape.a == shape.b ? "" : ", ",
                                 shape.a == shape.b ? "" : tw_cuda_types[shape.b]);
    const char *definition = definition_of(context, name, shape);
    TW_EACH (known, compilation->program->definitions)
        if (strcmp(*known, definition) == 0)
            return name;
    TW_PUSH(context, compilation->program->definitions, definition);
    return name;
}
