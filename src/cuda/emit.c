/* Prints the kernel as CUDA C that needs no headers: the paragraphs of the prelude that it uses, and then itself. */
#include "base/integer.h"
#include "cuda/author.h"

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
    return strncmp(name, "CUDA", strlen("CUDA")) == 0 || strncmp(name, "NV", strlen("NV")) == 0;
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
    tw_print_line(printer, "extern \"C\" __global__ void __launch_bounds__(%d%s)%s", program->threads,
                  program->resident_blocks ? tw_format(ir->context, ", %d", program->resident_blocks) : "",
                  program->cluster_blocks ? " __cluster_dims__(2, 1, 1)" : "");
    tw_print_line(printer, "%s(%s) {", tw_c_entry(printer), tw_string(&list));
}

static void print_index(tw_printer *printer, const tw_var *var, const char *value) {
    if (var)
        tw_print_line(printer, "const %s %s = %s;", tw_c_type(printer, var->dtype), tw_c_var(printer, var), value);
}

enum { WIDE_STEP = 32 };

/* How many statements a block has once its unrolled loops are written out, as far as WIDE_STEP. */
static int64_t width_of(const tw_stmt *block) {
    int64_t width = 0;
    for (const tw_stmt *stmt = block; stmt && width < WIDE_STEP; stmt = stmt->next) {
        bool is_unrolled = stmt->op == TW_FOR && stmt->loop.unroll == 1 && stmt->args[1]->op == TW_INT;
        int64_t copies = is_unrolled ? tw_smaller(stmt->args[1]->integer, WIDE_STEP) : 1;
        width += stmt->body ? tw_larger(copies, 0) * width_of(stmt->body) : stmt->op != TW_ALLOC;
    }
    return tw_smaller(width, WIDE_STEP);
}

/* Beside wgmma, unrolling gains nothing, and costs NVRTC a tenth of its time. A loop of unknown length whose steps are
 * wide already would only pay for it in registers. */
static bool keep_rolled(tw_stmt *stmt, void *data) {
    const tw_program *program = data;
    if (stmt->op != TW_FOR || stmt->loop.unroll)
        return true;
    if ((program->has_wgmma && (stmt->loop.stages || stmt->loop.independent)) ||
        (stmt->args[1]->op != TW_INT && width_of(stmt->body) == WIDE_STEP))
        stmt->loop.unroll = TW_KEEP_ROLLED;
    return true;
}

void tw_emit_cuda(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_program *program = compilation->program;
    tw_c_dialect dialect = {.unroll = "#pragma unroll", .is_reserved = is_reserved, .declare = declare};
    memcpy(dialect.type_names, tw_cuda_types, sizeof tw_cuda_types);
    dialect.stream_conditions[TW_MAIN] = tw_format(ir->context, "(tw_warp() < %d)", (int)tw_thread_count(ir) / TW_WARP);
    tw_walk(ir->body, keep_rolled, program);
    tw_printer *printer = tw_new_printer(compilation, &dialect);
    print_signature(printer, compilation);
    print_index(printer, ir->grid[0].var, program->cluster_blocks ? "blockIdx.x / 2" : "blockIdx.x");
    print_index(printer, ir->block_count, program->cluster_blocks ? "gridDim.x / 2" : "gridDim.x");
    print_index(printer, ir->threads[0].var, "threadIdx.x");
    /* NVRTC does not learn this from the launch bounds, and it settles most masks once loops are unrolled. */
    tw_print_line(printer, "__builtin_assume(threadIdx.x < %d);", program->threads);
    if (program->workspace_bytes)
        tw_print_line(printer, "tw_workspace += blockIdx.x * int64_t(%lld);", (long long)program->workspace_bytes);
    tw_print_block(printer, ir->body);
    tw_print_line(printer, "}");

    tw_text shapes = {ir->context};
    TW_EACH (definition, program->definitions)
        tw_appendf(&shapes, "\n%s", *definition);
    const char *own = tw_author_text(printer, ir);
    tw_finish_printing(printer, tw_format(ir->context, "#ifndef TW_SIMULATOR\n%s%s#endif\n\n%s",
                                          tw_needed_prelude(printer, prelude), tw_string(&shapes), own));
    for (int axis = 0; axis < 3; axis++)
        program->grid[axis] = ir->grid[axis].extent;
    if (program->cluster_blocks)
        program->grid[0] = tw_times(ir, program->grid[0], program->cluster_blocks);
    program->is_persistent = ir->block_count;
}
