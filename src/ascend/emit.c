/* The kernel's frame: its kind and signature, the modes that outlast a kernel and so must be set, and its memories. */
#include "ascend/passes.h"
#include "ascend/select.h"
#include "emit/c_printer.h"

#include <string.h>

static const char prelude[] = {
#include "ascend/prelude.hpp.inc"
};

/* A setting is made if the kernel has the call that depends on it. */
static const struct {
    const char *call, *setting, *setting_on_950;
} settings[] = {
    {"_arrive", "asc_set_ffts_base_addr((uint64_t)tw_sync_address);"},
    {"asc_mmad", "asc_set_fp32_mode();", "asc_set_fp32_mode();"},
    {"asc_copy_l0c2gm", "asc_set_atomic_none();", "asc_set_atomic_none();"},
    {"asc_copy_l0c2", "asc_set_l0c_copy_params(1, 1, 1);", "asc_set_l0c2gm_nz2nd(1, 0, 0);"},
    {"asc_copy_gm2ub_align", "asc_set_copy_pad_val(uint32_t(0));", "asc_set_copy_pad_val(uint32_t(0));"},
};

static bool is_reserved(const char *name) {
    static const char *const prefixes[] = {"asc_", "ASC", "PIPE_", "EVENT_ID", "ascendc_", "vector_", "PAT_", "VV_"};
    static const char *const names[] = {"half",        "bfloat16_t", "block_idx", "block_num", "event_t",   "pipe_t",
                                        "QuantMode_t", "AscendC",    "assert",    "dim3",      "threadIdx", "blockIdx",
                                        "blockDim",    "gridDim",    "warpSize",  "expf",      "exp2f",     "logf",
                                        "log2f",       "sqrtf",      "rsqrtf",    "tanhf",     "sinf",      "cosf",
                                        "erff",        "floorf",     "ceilf",     "rintf",     "truncf"};
    for (int i = 0; i < TW_COUNT(prefixes); i++)
        if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
            return true;
    for (int i = 0; i < TW_COUNT(names); i++)
        if (!strcmp(name, names[i]))
            return true;
    return false;
}

static void declare(tw_printer *printer, const tw_buffer *buffer) {
    const char *qualifier = tw_ascend_qualifiers[buffer->space], *type = tw_c_type(printer, buffer->dtype);
    tw_print_line(printer, "%s %s *%s = (%s %s *)%s%lld);", qualifier, type, tw_c_buffer(printer, buffer), qualifier,
                  type, buffer->space == TW_WORKSPACE ? "(tw_slice + " : "asc_get_phy_buf_addr(",
                  (long long)buffer->address);
}

static void open_function(tw_printer *printer, const tw_stmt *function, const char *name, const char *parameters) {
    int threads = function->function.threads;
    if (threads)
        tw_print_line(printer, "__simt_vf__ __launch_bounds__(%d) inline void %s(%s) {", threads, name, parameters);
    else
        tw_print_line(printer, "__simd_vf__ inline void %s(%s) {", name, parameters);
}

static void call_function(tw_printer *printer, const tw_stmt *function, const char *name, const char *arguments) {
    int threads = function->function.threads;
    if (threads)
        tw_print_line(printer, "asc_vf_call<%s>(dim3(%d), %s);", name, threads, arguments);
    else
        tw_print_line(printer, "%s(%s);", name, arguments);
}

typedef struct {
    const char *name;
    bool found;
} search;

static bool look_for(tw_stmt *stmt, void *data) {
    search *s = data;
    const char *name = stmt->op == TW_CALL ? stmt->text : NULL;
    if (stmt->op == TW_LET && stmt->args[0]->count && stmt->args[0]->args[0]->op == TW_PRIMITIVE)
        name = stmt->args[0]->args[0]->name;
    s->found |= name && strstr(name, s->name);
    return !s->found;
}

static bool calls(const tw_ir *ir, const char *name) {
    search s = {name, false};
    tw_walk(ir->body, look_for, &s);
    return s.found;
}

static bool look_for_second_core(tw_stmt *stmt, void *found) {
    enum { SPLIT = 6, CORE };
    if (stmt->op == TW_CALL && !strcmp(stmt->text, "asc_copy_l0c2ub"))
        *(bool *)found |= !tw_is_constant(stmt->args[SPLIT], 0) || !tw_is_constant(stmt->args[CORE], 0);
    return true;
}

/* Work that was split between the two Vector cores needs their whole group, even if either side's proved dead. */
static const char *choose_cores(tw_compilation *compilation) {
    bool *uses = compilation->program->uses_role, is_split = calls(compilation->ir, "asc_get_sub_block_id");
    is_split |= calls(compilation->ir, "asc_sync_intra") || calls(compilation->ir, "asc_sync_subblock");
    tw_walk(compilation->ir->body, look_for_second_core, &is_split);
    uses[TW_CUBE] |= is_split;
    uses[TW_VECTOR] |= is_split || calls(compilation->ir, "asc_copy_l0c2ub");
    if (calls(compilation->ir, "asc_sync_inter_arrive"))
        return !uses[TW_CUBE]     ? "__schedmode__(1) __mix__(0, 1)"
               : !uses[TW_VECTOR] ? "__schedmode__(1) __mix__(1, 0)"
               : is_split         ? "__schedmode__(1) __mix__(1, 2)"
                                  : "__schedmode__(1) __mix__(1, 1)";
    if (!uses[TW_CUBE] || !uses[TW_VECTOR])
        return uses[TW_CUBE] ? "__cube__" : "__vector__";
    return is_split ? "__mix__(1, 2)" : "__mix__(1, 1)";
}

static void print_signature(tw_compilation *compilation, tw_printer *printer) {
    tw_ir *ir = compilation->ir;
    tw_program *program = compilation->program;
    tw_text list = {ir->context};
    for (int i = 0; i < ir->parameters.count; i++) {
        const tw_parameter *parameter = &ir->parameters.items[i];
        if (parameter->buffer)
            tw_appendf(&list, ", __gm__ %s *%s", tw_c_type(printer, parameter->buffer->dtype),
                       tw_c_buffer(printer, parameter->buffer));
        else
            tw_appendf(&list, ", %s %s", tw_c_type(printer, parameter->var->dtype), tw_c_var(printer, parameter->var));
        TW_PUSH(ir->context, program->arguments, (tw_entry_argument){TW_PASS_PARAMETER, i});
    }
    if (program->workspace_bytes) {
        tw_append(&list, ", __gm__ uint8_t *tw_workspace");
        TW_PUSH(ir->context, program->arguments, (tw_entry_argument){TW_PASS_WORKSPACE});
    }
    if (calls(ir, "_arrive") && compilation->chip->architecture != TW_ARCH_3510) {
        tw_append(&list, ", __gm__ uint8_t *tw_sync_address");
        TW_PUSH(ir->context, program->arguments, (tw_entry_argument){TW_PASS_SYNC_ADDRESS});
    }
    tw_print_line(printer, "extern \"C\" __global__ %s void %s(%s) {", choose_cores(compilation), tw_c_entry(printer),
                  tw_string(&list) + (list.length ? 2 : 0));
}

/* The prelude, and then its scalar helpers once more for threads. */
static const char *whole_prelude(tw_context *context) {
    static const char *const changes[][2] = {{"tw_", TW_THREAD_HELPER_PREFIX}, {"__aicore__", "__simt_callee__"}};
    tw_text text = {context};
    tw_appendf(&text, "%s\n", prelude);
    for (const char *at = strstr(prelude, "// tw_bitcast:"), *end = strstr(at, "\n// tw_trunc,"); at < end;) {
        const char *const *change = changes[*at == '_'];
        bool changes_here = !strncmp(at, change[0], strlen(change[0]));
        tw_append_bytes(&text, changes_here ? change[1] : at, changes_here ? strlen(change[1]) : 1);
        at += changes_here ? strlen(change[0]) : 1;
    }
    return tw_string(&text);
}

void tw_emit_ascend(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    tw_program *program = compilation->program;
    tw_c_dialect dialect = {.is_reserved = is_reserved,
                            .stream_conditions = {[TW_CUBE] = "ASC_IS_AIC", [TW_VECTOR] = "ASC_IS_AIV"},
                            .declare = declare,
                            .open_function = open_function,
                            .call_function = call_function,
                            .qualifiers = tw_ascend_qualifiers,
                            .register_prefix = "vector_"};
    bool is_950 = compilation->chip->architecture == TW_ARCH_3510;
    for (int dtype = 0; dtype < TW_COUNT(dialect.type_names); dtype++)
        dialect.type_names[dtype] = tw_ascend_types[dtype];
    tw_printer *printer = tw_new_printer(compilation, &dialect);
    print_signature(compilation, printer);
    tw_print_line(printer, "asc_init();");
    tw_print_line(printer,
                  "asc_set_ctrl((asc_get_ctrl() | 1ull << 48%s) & ~(1ull << 53%s)); // floats overflow, integers wrap",
                  is_950 ? " | 1ull << 50" : "", is_950 ? " | 1ull << 60" : "");
    for (int i = 0; i < TW_COUNT(settings); i++) {
        const char *setting = is_950 ? settings[i].setting_on_950 : settings[i].setting;
        if (setting && calls(ir, settings[i].call))
            tw_print_line(printer, "%s", setting);
    }
    tw_print_line(printer, "const int32_t %s = asc_get_block_idx();", tw_c_var(printer, ir->grid[0].var));
    tw_print_line(printer, "const int32_t %s = asc_get_block_num();", tw_c_var(printer, ir->block_count));
    if (program->workspace_bytes)
        tw_print_line(printer, "__gm__ uint8_t *tw_slice = tw_workspace + asc_get_block_idx() * %lld;",
                      (long long)program->workspace_bytes);
    tw_print_block(printer, ir->body);
    tw_print_line(printer, "}");
    const char *needed = tw_needed_prelude(printer, program->has_threads ? whole_prelude(ir->context) : prelude);
    tw_finish_printing(printer, tw_format(ir->context, "%s\n", needed));
    program->grid[0] = ir->grid[0].extent;
    program->grid[1] = program->grid[2] = tw_index(ir, 1);
    program->is_persistent = true;
}
