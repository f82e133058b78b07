/* An instruction repeats a 256-byte operation along one direction. A task of rows and lanes is cut into the whole
 * repeats of each row and the masked rest. Each part repeats along its longer direction, if every operand's stride
 * fits, and loops along the other. Between tasks the mask is always full. */
#include "ascend/select.h"
#include "ascend/vector.h"
#include "base/integer.h"
#include "base/text.h"

#include <string.h>

/* 248 repeats are the most that keep every kind of operand aligned for the next call. */
enum { MAX_REPEATS = 255, REPEATS_PER_CALL = 248, MAX_STRIDE = 255, MAX_OPERANDS = 5, BROADCAST_ROWS = 8 };

typedef enum { ELEMENTWISE, COMPARE, REDUCE, REDUCE_BLOCKS, GATHER, BROADCAST } form;
enum { ROWS, CHUNKS };

static const struct {
    const char *prefix;
    form form;
    bool takes_16_bits, reads_result;
} forms[] = {
    {"asc_repeat_reduce", REDUCE},
    {"asc_datablock_reduce", REDUCE_BLOCKS},
    {"asc_gather", GATHER},
    {"asc_brcb", BROADCAST},
    {"asc_lt", COMPARE},
    {"asc_le", COMPARE},
    {"asc_eq", COMPARE},
    {"asc_ne", COMPARE},
    {"asc_and", ELEMENTWISE, true},
    {"asc_or", ELEMENTWISE, true},
    {"asc_not", ELEMENTWISE, true},
    {"asc_fma", ELEMENTWISE, .reads_result = true},
    {"asc_axpy", ELEMENTWISE, .reads_result = true},
    {"asc_mul_add", ELEMENTWISE, .reads_result = true},
    {"", ELEMENTWISE},
};

typedef struct {
    tw_expr *element;
    tw_dtype dtype;    /* as the instruction sees it */
    int64_t row, lane; /* the bytes that one step moves it */
} operand;

typedef struct {
    tw_calls *calls;
    tw_ir *ir;
    const tw_stmt *task;
    const tw_expr *instruction;
    form form;
    operand operands[MAX_OPERANDS]; /* the result, then the vectors */
    int count;
    tw_expr *scalar;
    int64_t rows, lanes, per_repeat;
} plan;

static int64_t step_in_bytes(const plan *p, const tw_expr *element, int axis) {
    int64_t step = 0;
    if (axis >= 0)
        tw_step_of(p->ir, element, p->task->vars[axis], &step);
    return step * tw_bytes(element->dtype);
}

static void add_operand(plan *p, tw_expr *element, tw_dtype dtype) {
    int last = p->task->var_count - 1;
    p->operands[p->count++] =
        (operand){element, dtype, step_in_bytes(p, element, last - 1), step_in_bytes(p, element, last)};
}

static tw_expr *pointer(const plan *p, const operand *o, tw_expr *row, tw_expr *lane) {
    tw_expr *at[] = {row, lane};
    int rank = p->task->var_count;
    tw_expr *element =
        tw_rewrite(p->ir, o->element, tw_substitution_rule, &(tw_substitution){rank, p->task->vars, at + 2 - rank});
    return tw_pointer(p->ir, o->dtype, element->buffer, element->args);
}

static int64_t stride_in_bytes(const plan *p, const operand *o, int direction) {
    return direction == ROWS ? o->row : o->lane * p->per_repeat;
}

static bool can_repeat(const plan *p, int direction) {
    if (p->form == GATHER) /* It reads its offsets one after the other. */
        return stride_in_bytes(p, &p->operands[1], direction) == p->per_repeat * tw_bytes(TW_U32);
    for (int i = 0; i < p->count; i++)
        if (stride_in_bytes(p, &p->operands[i], direction) > (int64_t)MAX_STRIDE * TW_BLOCK_BYTES)
            return false;
    return p->form != COMPARE;
}

typedef struct {
    tw_expr *pointer, *block_stride, *repeat_stride;
} fields;

/* The common order: pointers, a scalar, repeats, block strides, repeat strides. The compare has no result of its own,
 * and takes strides for one all the same. */
static void call(const plan *p, const char *name, const fields *f, int count, int first_pointer, tw_expr *repeats) {
    tw_expr *args[3 * MAX_OPERANDS + 2];
    int n = 0;
    for (int i = first_pointer; i < count; i++)
        args[n++] = f[i].pointer;
    if (p->scalar)
        args[n++] = p->scalar;
    args[n++] = repeats;
    for (int i = 0; i < 2 * count; i++)
        args[n++] = i < count ? f[i].block_stride : f[i - count].repeat_stride;
    tw_emit(&p->calls->out, tw_call(p->ir, name, n, args));
}

/* The start of the buffer, or of the version, that a gather reads. */
static tw_expr *gather_base(const plan *p) {
    const tw_expr *element = tw_without_bitcasts(p->instruction->args[0]);
    tw_expr *indices[TW_MAX_RANK + 1];
    for (int i = 0; i < element->count; i++)
        indices[i] = i < element->buffer->rank ? tw_index(p->ir, 0) : element->args[i];
    return tw_pointer(p->ir, p->instruction->dtype, element->buffer, indices);
}

static void issue(const plan *p, tw_expr *row, tw_expr *lane, int direction, tw_expr *repeats) {
    tw_ir *ir = p->ir;
    const char *name = p->instruction->name;
    fields f[MAX_OPERANDS];
    for (int i = 0; i < p->count; i++) {
        const operand *o = &p->operands[i];
        int64_t stride = stride_in_bytes(p, o, tw_is_constant(repeats, 1) ? CHUNKS : direction);
        int64_t unit = p->form == REDUCE && i == 0 ? tw_bytes(o->dtype) : TW_BLOCK_BYTES;
        f[i] = (fields){pointer(p, o, row, lane), tw_index(ir, o->lane != 0),
                        tw_index(ir, tw_larger(stride / unit, i == 0))};
    }
    if (p->form == REDUCE) {
        TW_CALL(p->calls, name, f[0].pointer, f[1].pointer, repeats, f[0].repeat_stride, f[1].block_stride,
                f[1].repeat_stride);
    } else if (p->form == GATHER) {
        TW_CALL(p->calls, name, f[0].pointer, gather_base(p), f[1].pointer, f[0].repeat_stride, repeats);
    } else if (p->form == COMPARE) {
        /* The two meet in a register that holds one repeat's bits. */
        call(p, name, f, 3, 1, repeats);
        tw_call_barrier(p->calls, "PIPE_V");
        call(p, "asc_select", (fields[]){f[0], f[3], f[4]}, 3, 0, repeats);
        tw_call_barrier(p->calls, "PIPE_V");
    } else {
        call(p, name, f, p->count, 0, repeats);
    }
}

static void set_mask(const plan *p, int64_t elements) {
    tw_expr *words[2];
    for (int i = 0; i < 2; i++) {
        int64_t bits = tw_larger(elements - 64 * (int64_t)i, 0);
        unsigned long long word = bits >= 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
        words[i] = tw_symbol(p->ir, TW_U64, word == UINT64_MAX ? "~0ull" : tw_format(p->ir->context, "0x%llx", word));
    }
    TW_CALL(p->calls, "asc_set_vector_mask", words[1], words[0]);
}

/* Opens the loop over calls that `total` repeats need, and gives the first repeat of each and how many it has. */
static tw_nest open_calls(const plan *p, int64_t total, int64_t most, tw_expr **first, tw_expr **repeats) {
    tw_ir *ir = p->ir;
    most = most > 1 && total <= MAX_REPEATS ? total : most;
    tw_nest scope = tw_nest_loop(p->calls, "part", tw_index(ir, tw_ceil_quotient(total, most)));
    *first = tw_times(ir, scope.index, most);
    *repeats = total % most ? tw_binary(ir, TW_MIN, tw_index(ir, most), tw_sub(ir, tw_index(ir, total), *first))
                            : tw_index(ir, most);
    return scope;
}

static void issue_part(const plan *p, int64_t first_lane, int64_t chunks) {
    tw_ir *ir = p->ir;
    int64_t counts[] = {[ROWS] = p->rows, [CHUNKS] = chunks};
    int direction = can_repeat(p, ROWS) && (p->rows >= chunks || !can_repeat(p, CHUNKS)) ? ROWS : CHUNKS;
    tw_expr *at[2], *repeats;
    tw_nest outer = tw_nest_loop(p->calls, direction == ROWS ? "chunk" : "row", tw_index(ir, counts[!direction]));
    tw_nest inner =
        open_calls(p, counts[direction], can_repeat(p, direction) ? REPEATS_PER_CALL : 1, &at[direction], &repeats);
    at[!direction] = outer.index;
    issue(p, at[ROWS], tw_plus(ir, tw_times(ir, at[CHUNKS], p->per_repeat), first_lane), direction, repeats);
    tw_close_nest(p->calls, inner);
    tw_close_nest(p->calls, outer);
}

static void issue_broadcast(const plan *p) {
    tw_ir *ir = p->ir;
    tw_expr *first, *repeats, *zero = tw_index(ir, 0);
    tw_nest scope = open_calls(p, tw_ceil_quotient(p->rows, BROADCAST_ROWS), REPEATS_PER_CALL, &first, &repeats);
    tw_expr *row = tw_times(ir, first, BROADCAST_ROWS);
    TW_CALL(p->calls, "asc_brcb", pointer(p, &p->operands[0], row, zero), pointer(p, &p->operands[1], row, zero),
            tw_index(ir, 1), tw_index(ir, BROADCAST_ROWS), repeats);
    tw_close_nest(p->calls, scope);
}

/* A repeat reads one row of eight blocks, or eight neighbouring rows of one, and writes the next block of results. */
static void issue_block_reduction(const plan *p) {
    tw_ir *ir = p->ir;
    int64_t rows_per_repeat = TW_REPEAT_BYTES / tw_bytes(TW_F32) / p->lanes;
    tw_expr *first, *repeats, *zero = tw_index(ir, 0), *one = tw_index(ir, 1);
    tw_nest scope = open_calls(p, p->rows / rows_per_repeat, REPEATS_PER_CALL, &first, &repeats);
    tw_expr *row = tw_times(ir, first, rows_per_repeat);
    TW_CALL(p->calls, p->instruction->name, pointer(p, &p->operands[0], row, zero),
            pointer(p, &p->operands[1], row, zero), repeats, one, one,
            tw_index(ir, p->operands[1].row * rows_per_repeat / TW_BLOCK_BYTES));
    tw_close_nest(p->calls, scope);
}

/* Rows that follow each other with no gap, in every operand, are one long row. Layouts put no bound on a lane index. */
static void join_rows(plan *p) {
    for (int i = 0; i < p->count; i++)
        if (p->operands[i].row != p->operands[i].lane * p->lanes)
            return;
    p->lanes *= p->rows;
    p->rows = 1;
}

void tw_select_vector(tw_calls *calls, const tw_stmt *task) {
    tw_ir *ir = calls->ir;
    const tw_stmt *store = task->body;
    plan p = {calls, ir, task, tw_without_bitcasts(store->args[0])};
    int kind = 0;
    while (strncmp(p.instruction->name, forms[kind].prefix, strlen(forms[kind].prefix)) != 0)
        kind++;
    p.form = forms[kind].form;
    p.rows = task->var_count > 1 ? task->args[0]->integer : 1;
    p.lanes = task->args[task->var_count - 1]->integer;
    bool takes_16_bits = forms[kind].takes_16_bits;
    add_operand(&p, tw_load(ir, store->regions[0].buffer, store->regions[0].start),
                takes_16_bits ? TW_U16 : p.instruction->dtype);
    for (int i = p.form == GATHER || forms[kind].reads_result; i < p.instruction->count; i++) {
        tw_expr *arg = p.instruction->args[i];
        if (arg->reads_memory)
            add_operand(&p, tw_without_bitcasts(arg), takes_16_bits ? TW_U16 : arg->dtype);
        else
            p.scalar = arg;
    }
    if (p.form == BROADCAST || p.form == REDUCE_BLOCKS) {
        (p.form == BROADCAST ? issue_broadcast : issue_block_reduction)(&p);
        return;
    }
    int64_t widest = 1;
    for (int i = 0; i < (p.form == GATHER ? 1 : p.count); i++)
        widest = tw_larger(widest, tw_bytes(p.operands[i].element->dtype));
    p.per_repeat = TW_REPEAT_BYTES / widest;
    join_rows(&p);
    int64_t chunks = p.lanes / p.per_repeat, rest = p.lanes % p.per_repeat;
    if (chunks)
        issue_part(&p, 0, chunks);
    if (rest) {
        set_mask(&p, rest * tw_bytes(p.operands[0].element->dtype) / tw_bytes(p.operands[0].dtype));
        issue_part(&p, chunks * p.per_repeat, 1);
        set_mask(&p, TW_REPEAT_BYTES);
    }
}
