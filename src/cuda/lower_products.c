/* mma.sync and wgmma. The grid of warps is read from the accumulator's layout; see choose_products.c. */
#include "base/integer.h"
#include "base/text.h"
#include "cuda/lower.h"
#include "cuda/tiles.h"
#include "cuda/wgmma.h"

enum { GROUP_ROWS = 64, WIDEST_WGMMA = 256, BESIDE_WGMMA = 32, A_BYTES = 16, B_BYTES = 8, INTEGER_STEP = 16 };

/* A matrix in shared memory, addressed by depth and by the axis that it shares with the accumulator. */
typedef struct {
    const tw_region *region;
    bool is_depth_major; /* depth runs along its rows */
} operand;

typedef struct {
    const tw_lowering *lowering;
    tw_ir *ir;
    const tw_stmt *gemm;
    tw_gemm_shape shape;
    tw_buffer *c;
    operand a, b;
    int64_t down, across; /* warps */
    int64_t depth;        /* of one instruction */
    tw_block out;
} product;

static void locate(tw_ir *ir, operand of, tw_expr *outer, tw_expr *depth, tw_expr **indices) {
    const tw_buffer *tile = of.region->buffer;
    for (int i = 0; i < tw_index_count(tile); i++)
        indices[i] = of.region->start[i];
    indices[tile->rank - 2] = tw_add(ir, indices[tile->rank - 2], of.is_depth_major ? outer : depth);
    indices[tile->rank - 1] = tw_add(ir, indices[tile->rank - 1], of.is_depth_major ? depth : outer);
}

static tw_expr *registers_at(tw_ir *ir, tw_buffer *fragment, tw_expr *row, tw_expr *column) {
    return tw_address(ir, fragment, (tw_expr *[]){row, column});
}

static tw_expr *first_column(product *p, tw_expr *warp) {
    tw_expr *index = tw_modulo(p->ir, tw_over(p->ir, warp, p->down), p->across);
    return tw_emit_index(p->ir, &p->out, "first_column", tw_times(p->ir, index, p->shape.n / p->across));
}

/* ---- mma.sync ---- */

/* Each lane points at one row of one 8 x 8 matrix. Those of A go down before they go deeper, those of B after. */
static tw_stmt *load_matrices(const product *p, operand from, tw_expr *to, int count, tw_expr *outer, tw_expr *depth) {
    tw_ir *ir = p->ir;
    tw_expr *thread = p->lowering->thread, *row = tw_modulo(ir, thread, TW_MMA_COLUMNS), *halves[2],
            *indices[TW_MAX_RANK + 1];
    for (int i = 0; i < 2; i++)
        halves[i] = tw_modulo(ir, tw_over(ir, thread, TW_MMA_COLUMNS << i), i && count == 2 ? 1 : 2);
    bool is_b = from.region == p->b.region;
    outer = tw_add(ir, outer, tw_times(ir, halves[is_b], TW_MMA_COLUMNS));
    depth = tw_add(ir, depth, tw_times(ir, halves[!is_b], p->depth / 2));
    locate(ir, from, from.is_depth_major ? tw_add(ir, outer, row) : outer,
           from.is_depth_major ? depth : tw_add(ir, depth, row), indices);
    return tw_call(ir,
                   tw_format(ir->context, "tw_load_matrices<%d, %s>", count, from.is_depth_major ? "false" : "true"),
                   TW_ARGS(to, tw_address(ir, from.region->buffer, indices)));
}

static tw_expr *slot_address(tw_ir *ir, tw_buffer *registers, tw_expr *index, int64_t bytes) {
    return tw_address(ir, registers, (tw_expr *[]){tw_times(ir, index, bytes / tw_bytes(registers->dtype))});
}

static void clear_accumulator(product *p) {
    tw_nest nest = {0};
    tw_expr *element[TW_MAX_RANK];
    tw_count_slots(p->ir, &nest, p->c->layout, element);
    tw_emit(&p->out,
            tw_when(p->ir, p->gemm->args[0],
                    tw_in_nest(p->ir, &nest, tw_store(p->ir, p->c, element, tw_constant(p->ir, p->c->dtype, 0)))));
}

static void lower_mma(product *p) {
    tw_ir *ir = p->ir;
    tw_buffer *left = p->a.region->buffer;
    int64_t row_tiles = p->shape.m / (TW_MMA_ROWS * p->down), column_tiles = p->shape.n / p->across / TW_MMA_COLUMNS;
    tw_expr *warp = tw_over(ir, p->lowering->thread, TW_WARP), *column = first_column(p, warp);
    tw_expr *row = tw_emit_index(ir, &p->out, "first_row", tw_times(ir, tw_modulo(ir, warp, p->down), TW_MMA_ROWS));
    clear_accumulator(p);

    tw_nest steps = {0}, a_nest = {0}, b_nest = {0}, tiles = {0};
    tw_block step = {0};
    tw_expr *depth = tw_times(ir, tw_count_to(ir, &steps, "k", p->shape.k / p->depth), p->depth);
    tw_buffer *a =
        left->space == TW_SHARED ? tw_registers(ir, &step, "a", left->dtype, row_tiles * p->depth / 2) : NULL;
    tw_buffer *b = tw_registers(ir, &step, "b", p->b.region->buffer->dtype, column_tiles * p->depth / 4);
    if (a) {
        tw_expr *m = tw_count_to(ir, &a_nest, "m", row_tiles);
        tw_emit(&step, tw_in_nest(ir, &a_nest,
                                  load_matrices(p, p->a, slot_address(ir, a, m, A_BYTES), 4,
                                                tw_add(ir, row, tw_times(ir, m, TW_MMA_ROWS * p->down)), depth)));
    }
    int64_t together = column_tiles % 2 ? 1 : 2;
    tw_expr *n = tw_times(ir, tw_count_to(ir, &b_nest, "n", column_tiles / together), together);
    tw_emit(&step, tw_in_nest(ir, &b_nest,
                              load_matrices(p, p->b, slot_address(ir, b, n, B_BYTES), 2 * (int)together,
                                            tw_add(ir, column, tw_times(ir, n, TW_MMA_COLUMNS)), depth)));
    tw_expr *m = tw_count_to(ir, &tiles, "m", row_tiles), *top = tw_times(ir, m, TW_MMA_ROWS * p->down);
    n = tw_count_to(ir, &tiles, "n", column_tiles);
    tw_stmt *mma = tw_call(ir, "tw_mma",
                           TW_ARGS(registers_at(ir, p->c, top, tw_times(ir, n, TW_MMA_COLUMNS)),
                                   a ? slot_address(ir, a, m, A_BYTES) : registers_at(ir, left, top, depth),
                                   slot_address(ir, b, n, B_BYTES)));
    tw_emit(&step, tw_in_nest(ir, &tiles, mma));
    tw_emit(&p->out, tw_in_nest(ir, &steps, step.first));
}

/* ---- wgmma ---- */

/* The hardware applies the swizzle to the addresses that it works out, so a descriptor starts before it. */
static tw_expr *bytes_before(tw_ir *ir, operand of, tw_expr *outer, tw_expr *depth) {
    const tw_buffer *tile = of.region->buffer;
    tw_layout plain = *tile->layout;
    plain.swizzle.bits = 0;
    tw_expr *indices[TW_MAX_RANK + 1];
    locate(ir, of, outer, depth, indices);
    return tw_simplify(ir, tw_times(ir, tw_layout_offset(ir, &plain, indices), tw_bytes(tile->dtype)));
}

/* Emits the descriptor of the warp group's first instruction, and returns that of the one so much further on. */
static tw_expr *descriptor(product *p, operand of, tw_expr *first, tw_expr *outer, tw_expr *depth) {
    tw_ir *ir = p->ir;
    tw_buffer *tile = of.region->buffer;
    tw_expr *zero = tw_index(ir, 0), *start = bytes_before(ir, of, first, zero), *indices[TW_MAX_RANK + 1];
    for (int axis = 0; axis < tw_index_count(tile); axis++)
        indices[axis] = axis < tile->rank ? zero : of.region->start[axis];
    int row_bytes = (int)tw_panel_width(tile) * tw_bytes(tile->dtype);
    int64_t panel_bytes = row_bytes * tw_round_up(tw_extent(tile, tile->rank - 2), TW_TILE_ROWS);
    const char *name = tw_format(ir->context, "tw_matrix<%d, %d, %d>", row_bytes,
                                 of.is_depth_major ? TW_VECTOR_BYTES : (int)panel_bytes, TW_TILE_ROWS * row_bytes);
    tw_expr *matrix = tw_emit_call(ir, &p->out, tw_format(ir->context, "%s_matrix", tile->name), TW_U64,
                                   tw_call(ir, name, TW_ARGS(tw_address(ir, tile, indices), start)));
    tw_expr *further = tw_sub(ir, bytes_before(ir, of, tw_add(ir, first, outer), depth), start);
    return tw_primitive(ir, TW_U64, "tw_advance", TW_ARGS(matrix, tw_simplify(ir, further)));
}

/* An instruction whose columns run along the rows of B must cover whole panels, or stay within one. Its
 * accumulator cannot spill, and must fit the registers that the kernel starts with. */
static int64_t instruction_width(const product *p) {
    int64_t columns = p->shape.n / p->across, panel = tw_panel_width(p->b.region->buffer);
    const tw_program *program = p->lowering->compilation->program;
    int limit = tw_register_limit(program->chip, program->threads, (int)tw_larger(program->resident_blocks, 1));
    int64_t width = tw_smaller(tw_smaller(columns, WIDEST_WGMMA),
                               INT64_C(2) * (limit - BESIDE_WGMMA) / TW_MMA_COLUMNS * TW_MMA_COLUMNS);
    while (columns % width || !(p->b.is_depth_major || width % panel == 0 || panel % width == 0) ||
           (p->c->dtype == TW_I32 && width > 2 * INTEGER_STEP && width % INTEGER_STEP))
        width -= TW_MMA_COLUMNS;
    return width;
}

tw_stmt *tw_pin(tw_ir *ir, tw_buffer *fragment) {
    tw_expr *zero = tw_index(ir, 0);
    return tw_call(ir, tw_format(ir->context, "tw_pin<%d>", (int)tw_layout_size(fragment->layout, TW_IN_OFFSET)),
                   TW_ARGS(registers_at(ir, fragment, zero, zero)));
}

static void lower_wgmma(product *p) {
    tw_ir *ir = p->ir;
    tw_buffer *left = p->a.region->buffer;
    bool in_registers = left->space == TW_FRAGMENT;
    tw_expr *group = tw_over(ir, tw_modulo(ir, p->lowering->warp, p->down), GROUP_ROWS / TW_MMA_ROWS);
    tw_expr *row = tw_emit_index(ir, &p->out, "first_row", tw_times(ir, group, GROUP_ROWS));
    tw_expr *column = first_column(p, p->lowering->warp);

    int64_t width = instruction_width(p);
    tw_nest nest = {0};
    tw_expr *step = tw_count_to(ir, &nest, "k", p->shape.k / p->depth), *depth = tw_times(ir, step, p->depth);
    tw_expr *m = tw_times(ir, tw_count_to(ir, &nest, "m", p->shape.m / (TW_MMA_ROWS * p->down)), TW_MMA_ROWS * p->down);
    tw_expr *n = tw_times(ir, tw_count_to(ir, &nest, "n", p->shape.n / p->across / width), width);
    tw_expr *keep =
        tw_binary(ir, TW_OR, tw_unary(ir, TW_NOT, p->gemm->args[0]), tw_binary(ir, TW_LT, tw_index(ir, 0), step));
    const char *name = tw_define_wgmma(p->lowering->compilation,
                                       (tw_wgmma_shape){(int)width, left->dtype, p->b.region->buffer->dtype,
                                                        in_registers, p->a.is_depth_major, p->b.is_depth_major});
    tw_expr *right = descriptor(p, p->b, column, n, depth);
    tw_stmt *call = tw_call(
        ir, name,
        TW_ARGS(registers_at(ir, p->c, m, n),
                in_registers ? registers_at(ir, left, m, depth) : descriptor(p, p->a, row, m, depth), right, keep));
    tw_emit(&p->out, tw_pin(ir, p->c));
    if (in_registers)
        tw_emit(&p->out, tw_pin(ir, left));
    tw_emit(&p->out, tw_call(ir, "tw_wgmma_begin", 0, NULL));
    tw_emit(&p->out, tw_in_nest(ir, &nest, call));
}

tw_stmt *tw_lower_product(const tw_lowering *lowering, const tw_stmt *gemm) {
    tw_buffer *c = gemm->regions[0].buffer;
    product p = {lowering,
                 lowering->ir,
                 gemm,
                 tw_shape_of_gemm(gemm),
                 c,
                 {&gemm->regions[1], !gemm->gemm.transpose_a},
                 {&gemm->regions[2], gemm->gemm.transpose_b},
                 .depth = tw_mma_depth(gemm->regions[1].buffer->dtype)};
    tw_count_warps(c->layout, &p.down, &p.across);
    if (gemm->engine == TW_TENSOR)
        lower_wgmma(&p);
    else
        lower_mma(&p);
    return tw_when(p.ir, tw_is_active(lowering, c->layout), p.out.first);
}
