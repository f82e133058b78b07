/* Prints the kernel as CUDA C that needs no headers: the paragraphs of the prelude that it uses, and then itself. */
#include "cuda/lower.h"
#include "emit/c_printer.h"

#include <stdlib.h>
#include <string.h>

static const char prelude[] = {
#include "cuda/prelude.cuh.inc"
};

const char *const tw_cuda_types[TW_DTYPE_COUNT] = {
    [TW_BOOL] = "bool",        [TW_I8] = "int8_t",  [TW_I16] = "int16_t",  [TW_I32] = "int32_t",
    [TW_I64] = "int64_t",      [TW_U8] = "uint8_t", [TW_U16] = "uint16_t", [TW_U32] = "uint32_t",
    [TW_U64] = "uint64_t",     [TW_F16] = "tw_f16", [TW_BF16] = "tw_bf16", [TW_F8E4M3] = "tw_f8e4m3",
    [TW_F8E5M2] = "tw_f8e5m2", [TW_F32] = "float",  [TW_F64] = "double"};

static bool is_reserved(const char *name) {
    static const char *const names[] = {"threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "memcpy"};
    for (int i = 0; i < TW_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static void declare(tw_printer *printer, const tw_buffer *buffer) {
    const char *type = tw_c_type(printer, buffer->dtype);
    tw_print_line(printer, "%s *const %s = (%s *)(%s + %lld);", type, tw_c_buffer(printer, buffer), type,
                  buffer->space == TW_SHARED ? "tw_shared_memory()" : "tw_workspace", (long long)buffer->address);
}

/* Only a tensor that nothing writes is __restrict__: on another, it would let accesses move across barriers. */
static void print_signature(tw_printer *printer, const tw_compilation *compilation) {
    const tw_program *program = compilation->program;
    const tw_ir *ir = compilation->ir;
    tw_text list = {ir->context};
    for (int i = 0; i < program->arguments.count; i++) {
        const tw_entry_argument *argument = &program->arguments.items[i];
        const tw_parameter *parameter = &ir->parameters.items[argument->parameter];
        tw_append(&list, i ? ", " : "");
        if (argument->kind == TW_PASS_TENSOR_MAP)
            tw_appendf(&list, "const __grid_constant__ tw_tensor_map tw_map_%d", i - ir->parameters.count);
        else if (argument->kind == TW_PASS_WORKSPACE)
            tw_append(&list, "uint8_t *tw_workspace");
        else if (parameter->buffer)
            tw_appendf(&list, argument->is_read_only ? "const %s *__restrict__ %s" : "%s *%s",
                       tw_c_type(printer, parameter->buffer->dtype), tw_c_buffer(printer, parameter->buffer));
        else
            tw_appendf(&list, "%s %s", tw_c_type(printer, parameter->var->dtype), tw_c_var(printer, parameter->var));
    }
    tw_print_line(printer, "extern \"C\" __global__ void __launch_bounds__(%d%s)", program->threads,
                  program->resident_blocks ? tw_format(ir->context, ", %d", program->resident_blocks) : "");
    tw_print_line(printer, "%s(%s) {", tw_c_entry(printer), tw_string(&list));
}

static void print_index(tw_printer *printer, const tw_var *var, const char *value) {
    if (var)
        tw_print_line(printer, "const %s %s = %s;", tw_c_type(printer, var->dtype), tw_c_var(printer, var), value);
}

static void append_operands(tw_text *text, const char *format, int first, int count) {
    for (int i = 0; i < count; i++) {
        tw_append(text, i ? ", " : "");
        tw_appendf(text, format, first + i);
    }
}

/* wgmma names each register of its accumulator, so every shape needs a text of its own. */
static bool define_wgmma(tw_stmt *call, void *data) {
    static const char prefix[] = "tw_wgmma<";
    tw_text *text = data;
    if (call->op != TW_CALL || strncmp(call->text, prefix, strlen(prefix)) != 0)
        return true;
    int width = (int)strtol(call->text + strlen(prefix), NULL, 10), count = width / 2;
    bool in_registers = call->args[1]->op == TW_ADDRESS;
    const char *type = strstr(call->text, "bf16") ? "bf16" : "f16", *majors = call->text + strlen(call->text) - 5;
    const char *head = tw_format(
        text->context, "template <> TW_DEVICE void %s(float *c, %s%s%sa, uint64_t b, bool keep) {\n", call->text,
        in_registers ? "const tw_" : "uint64_t ", in_registers ? type : "", in_registers ? " *" : "");
    if (strstr(tw_string(text), head))
        return true;
    tw_appendf(text, "\n%s%s    asm volatile(\"{ .reg .pred keep; setp.ne.b32 keep, %%%d, 0; ", head,
               in_registers ? "    uint32_t x[4];\n    memcpy(x, a, sizeof x);\n" : "", count);
    tw_appendf(text, "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {", width, type, type);
    append_operands(text, "%%%d", 0, count);
    tw_append(text, in_registers ? "}, {" : "}, ");
    append_operands(text, "%%%d", count + 2, in_registers ? 4 : 1);
    tw_appendf(text, "%s, %%%d, keep, 1, 1, %.*s; }\"\n        : ", in_registers ? "}" : "", count + 1,
               in_registers ? 1 : 4, majors + (in_registers ? 3 : 0));
    append_operands(text, "\"+f\"(c[%d])", 0, count);
    tw_append(text, "\n        : \"r\"((int)keep), \"l\"(b), ");
    append_operands(text, in_registers ? "\"r\"(x[%d])" : "\"l\"(a)", 0, in_registers ? 4 : 1);
    tw_append(text, ");\n}\n");
    return true;
}

void tw_emit_cuda(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_program *program = compilation->program;
    tw_c_dialect dialect = {.unroll = "#pragma unroll", .is_reserved = is_reserved, .declare = declare};
    memcpy(dialect.type_names, tw_cuda_types, sizeof tw_cuda_types);
    dialect.stream_conditions[TW_MAIN] = tw_format(ir->context, "(threadIdx.x < %d)", (int)tw_thread_count(ir));
    tw_printer *printer = tw_new_printer(compilation, &dialect);
    print_signature(printer, compilation);
    print_index(printer, ir->grid[0].var, "blockIdx.x");
    print_index(printer, ir->block_count, "gridDim.x");
    print_index(printer, ir->threads[0].var, "threadIdx.x");
    if (program->workspace_bytes)
        tw_print_line(printer, "tw_workspace += blockIdx.x * int64_t(%lld);", (long long)program->workspace_bytes);
    tw_print_block(printer, ir->body);
    tw_print_line(printer, "}");

    tw_text shapes = {ir->context};
    tw_walk(ir->body, define_wgmma, &shapes);
    tw_finish_printing(printer, tw_format(ir->context, "#ifndef TW_SIMULATOR\n%s%s#endif\n\n",
                                          tw_needed_prelude(printer, prelude), tw_string(&shapes)));
    for (int axis = 0; axis < 3; axis++)
        program->grid[axis] = ir->grid[axis].extent;
    program->is_persistent = ir->block_count;
}
