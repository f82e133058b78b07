/* See passes.h. A split of a product is just a grid of warps. wgmma needs its rows of warps in fours. */
#include "base/integer.h"
#include "base/text.h"
#include "cuda/passes.h"
#include "cuda/tiles.h"
#include "lower/passes.h"

enum { GROUP_WARPS = TW_WARP_GROUP / TW_WARP, SHARED_BYTES_PER_CYCLE = 128 };

double tw_product_cycles(const tw_chip *chip, const tw_stmt *gemm) {
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    double halves = tw_bytes(gemm->regions[2].buffer->dtype) / 2.0;
    return (double)shape.m * (double)shape.n * (double)shape.k * halves / chip->multiply_adds_per_cycle;
}

static double split_cycles(const tw_compilation *compilation, const tw_stmt *gemm, int64_t down, int64_t across) {
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    double m = (double)shape.m, n = (double)shape.n, k = (double)shape.k;
    double bytes = tw_bytes(gemm->regions[2].buffer->dtype);
    double a_reads = gemm->regions[1].buffer->space == TW_SHARED ? (double)across : 0;
    double b_reads = gemm->engine == TW_TENSOR ? m / (TW_MMA_ROWS * GROUP_WARPS) : (double)down;
    double fetch = (m * a_reads + n * b_reads) * k * bytes / SHARED_BYTES_PER_CYCLE;
    double used = (double)(down * across * TW_WARP) / (double)tw_thread_count(compilation->ir);
    return tw_product_cycles(compilation->chip, gemm) / used + fetch / 2;
}

tw_product_splits tw_list_product_splits(tw_compilation *compilation, const tw_stmt *gemm) {
    tw_ir *ir = compilation->ir;
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    int64_t warps = tw_thread_count(ir) / TW_WARP, step = gemm->engine == TW_TENSOR ? GROUP_WARPS : 1;
    tw_product_splits splits = {0};
    for (int64_t down = warps / step * step; down > 0; down -= step) {
        int64_t across = warps / down;
        while (shape.n % (across * TW_MMA_COLUMNS))
            across--;
        if (shape.m % (down * TW_MMA_ROWS))
            continue;
        TW_PUSH(ir->context, splits,
                (tw_product_split){tw_product_threads(ir, shape.n, down, across),
                                   split_cycles(compilation, gemm, down, across)});
    }
    /* The author's policy outweighs the cost of operands, but not that of a conversion. */
    if (gemm->gemm.policy != TW_ANY_SPLIT)
        splits.items[gemm->gemm.policy == TW_SPLIT_ROWS ? 0 : splits.count - 1].cycles *= 0.8;
    return splits;
}

static bool is_half(tw_dtype dtype) { return dtype == TW_F16 || dtype == TW_BF16; }

/* The types in which tensor cores can take the operands without loss; false if there are none. */
static bool choose_types(const tw_stmt *gemm, bool has_wgmma, tw_dtype types[2]) {
    tw_dtype a = types[0] = gemm->regions[1].buffer->dtype, b = types[1] = gemm->regions[2].buffer->dtype;
    bool are_bytes = tw_bytes(a) == 1 && tw_bytes(b) == 1;
    if (!tw_is_float(a))
        return are_bytes && tw_is_integer(a) && tw_is_integer(b);
    if (a == TW_F32 || b == TW_F32)
        return a == b && gemm->gemm.hf32 == TW_TF32;
    if (are_bytes && has_wgmma && tw_shape_of_gemm(gemm).k % tw_mma_depth(a) == 0)
        return true;
    types[0] = types[1] = is_half(a) ? a : is_half(b) ? b : TW_F16;
    return (a == types[0] || tw_bytes(a) == 1) && (b == types[0] || tw_bytes(b) == 1);
}

static const char *why_not_tensor_cores(tw_ir *ir, const tw_stmt *gemm, bool has_wgmma, tw_dtype types[2]) {
    tw_dtype c = gemm->regions[0].buffer->dtype;
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    if (!choose_types(gemm, has_wgmma, types) || tw_bytes(c) == 8)
        return tw_format(ir->context, "they cannot multiply %s by %s into %s at full precision",
                         tw_dtypes[gemm->regions[1].buffer->dtype].long_name,
                         tw_dtypes[gemm->regions[2].buffer->dtype].long_name, tw_dtypes[c].long_name);
    if (shape.m % TW_MMA_ROWS || shape.n % TW_MMA_COLUMNS || shape.k % tw_mma_depth(types[0]))
        return tw_format(ir->context, "its sizes are not multiples of 16 x 8 x %d", (int)tw_mma_depth(types[0]));
    return tw_thread_count(ir) < TW_WARP ? "the block is smaller than a warp" : NULL;
}

static void stage(tw_ir *ir, tw_stmt *gemm, int index, tw_space space, tw_dtype dtype, tw_block *before,
                  tw_block *after) {
    const tw_region *region = &gemm->regions[index];
    int axes[2];
    tw_matrix_axes(region, axes);
    tw_buffer *copy = tw_declare(ir, tw_format(ir->context, "%s_operand", region->buffer->name), space, dtype, 2,
                                 (int64_t[]){region->extent[axes[0]], region->extent[axes[1]]});
    tw_stage_operand(ir, gemm, index, copy, before, after);
}

static bool is_whole_matrix(const tw_region *region) {
    return region->buffer->space == TW_FRAGMENT && region->buffer->rank == 2 && tw_is_whole(region);
}

/* The element in a row and column of an operand, or zero if that is cut off. */
static tw_expr *element_of(tw_ir *ir, const tw_region *region, tw_expr *row, tw_expr *column, tw_dtype dtype) {
    int axes[2], count = 0;
    tw_matrix_axes(region, axes);
    tw_expr *steps[2], *indices[TW_MAX_RANK + 1];
    for (int i = 0; i < 2; i++)
        if (region->extent[axes[i]] != 1)
            steps[count++] = i ? column : row;
    tw_expr *exists = tw_region_element(ir, region, steps, indices);
    return tw_select(ir, exists, tw_cast(ir, dtype, tw_load(ir, region->buffer, indices)), tw_constant(ir, dtype, 0));
}

/* The instructions can transpose only 16-bit elements. */
static void stage_transposed(tw_ir *ir, tw_stmt *gemm, int index, tw_block *before) {
    tw_region *region = &gemm->regions[index];
    int axes[2];
    tw_matrix_axes(region, axes);
    int64_t shape[] = {region->extent[axes[1]], region->extent[axes[0]]};
    tw_buffer *copy = tw_declare(ir, tw_format(ir->context, "%s_transposed", region->buffer->name),
                                 index == 1 ? TW_FRAGMENT : TW_SHARED, region->buffer->dtype, 2, shape);
    tw_stmt *loop = tw_parallel(ir, 2, shape);
    tw_expr *indices[] = {tw_use(ir, loop->vars[0]), tw_use(ir, loop->vars[1])};
    loop->body = tw_store(ir, copy, indices, element_of(ir, region, indices[1], indices[0], copy->dtype));
    loop->parallel.is_implied = true;
    tw_emit(before, loop);
    *region = tw_whole(ir, copy);
    *(index == 1 ? &gemm->gemm.transpose_a : &gemm->gemm.transpose_b) = index != 1;
}

static void place_operand(tw_compilation *compilation, tw_stmt *gemm, int index, tw_dtype dtype, tw_block *before) {
    tw_ir *ir = compilation->ir;
    const tw_region *region = &gemm->regions[index];
    const char *name = region->buffer->name;
    bool depth_runs_along_rows = index == 1 ? !gemm->gemm.transpose_a : gemm->gemm.transpose_b;
    if (!depth_runs_along_rows && !is_half(dtype)) {
        tw_note_fallback(compilation, gemm->position,
                         tw_format(ir->context,
                                   "`%s` is transposed first: tensor cores read %s only with K as the last axis", name,
                                   tw_dtypes[dtype].long_name));
        stage_transposed(ir, gemm, index, before);
        depth_runs_along_rows = true;
    }
    bool is_shared = region->buffer->space == TW_SHARED, converts = region->buffer->dtype != dtype;
    if (index == 1 && depth_runs_along_rows && (region->buffer->space == TW_FRAGMENT || converts)) {
        if (!is_whole_matrix(region) || converts)
            stage(ir, gemm, index, TW_FRAGMENT, dtype, before, NULL);
        return;
    }
    int64_t columns = gemm->engine != TW_TENSOR             ? tw_mma_depth(dtype) / 2
                      : depth_runs_along_rows || !is_shared ? tw_mma_depth(dtype)
                                                            : tw_panel_width(region->buffer);
    if (converts || !tw_is_aligned_tile(ir, region, columns)) {
        tw_note_fallback(compilation, gemm->position,
                         tw_format(ir->context, "`%s` is copied to where tensor cores can read it", name));
        stage(ir, gemm, index, TW_SHARED, dtype, before, NULL);
    }
    tw_give_panels(compilation, region->buffer);
}

/* NVRTC unrolls the loop over K once for each sum that a thread holds, which for many takes it a minute. Those go a
 * few steps along K at a time. */
static tw_stmt *as_multiply_adds(tw_ir *ir, const tw_stmt *gemm) {
    enum { MOST_WRITTEN_OUT = 512, STEPS_AT_ONCE = 4 };
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    tw_buffer *c = gemm->regions[0].buffer;
    tw_dtype dtype = tw_bytes(c->dtype) == 8 ? c->dtype : tw_is_float(c->dtype) ? TW_F32 : TW_I32;
    tw_stmt *loop = tw_parallel(ir, 2, (int64_t[]){shape.m, shape.n});
    bool is_long = shape.m * shape.n / tw_thread_count(ir) * shape.k > MOST_WRITTEN_OUT;
    int64_t steps = is_long && c->dtype == dtype ? tw_gcd(shape.k, STEPS_AT_ONCE) : shape.k;
    tw_var *depth = tw_new_index(ir, "k", steps), *round = tw_new_index(ir, "k_round", shape.k / steps);
    tw_expr *i = tw_use(ir, loop->vars[0]), *j = tw_use(ir, loop->vars[1]), *k = tw_use(ir, depth);
    tw_expr *clears = steps < shape.k ? tw_bool(ir, false) : gemm->args[0];
    k = steps < shape.k ? tw_add(ir, tw_times(ir, tw_use(ir, round), steps), k) : k;
    bool flips_a = gemm->gemm.transpose_a, flips_b = gemm->gemm.transpose_b;
    tw_expr *product = tw_mul(ir, element_of(ir, &gemm->regions[1], flips_a ? k : i, flips_a ? i : k, dtype),
                              element_of(ir, &gemm->regions[2], flips_b ? j : k, flips_b ? k : j, dtype));
    tw_buffer *sum = tw_new_buffer(ir, "sum", TW_LOCAL, dtype, 0, NULL);
    tw_block body = {0};
    tw_emit(&body, tw_alloc(ir, sum));
    tw_emit(&body, tw_store(ir, sum, NULL,
                            tw_select(ir, clears, tw_constant(ir, dtype, 0),
                                      tw_cast(ir, dtype, tw_load(ir, c, (tw_expr *[]){i, j})))));
    tw_emit(&body, tw_for(ir, depth, tw_index(ir, 0), tw_index(ir, steps),
                          tw_store(ir, sum, NULL, tw_add(ir, tw_load(ir, sum, NULL), product))));
    body.last->loop.unroll = is_long && steps > STEPS_AT_ONCE ? -1 : 0;
    tw_emit(&body, tw_store(ir, c, (tw_expr *[]){i, j}, tw_load(ir, sum, NULL)));
    loop->body = body.first;
    loop->parallel.is_implied = true;
    if (steps == shape.k)
        return loop;
    tw_block out = {0};
    tw_emit(&out, tw_when(ir, gemm->args[0], tw_fill(ir, tw_whole(ir, c), tw_constant(ir, dtype, 0))));
    tw_emit(&out, tw_for(ir, round, tw_index(ir, 0), tw_index(ir, shape.k / steps), loop));
    out.last->loop.unroll = TW_KEEP_ROLLED;
    return out.first;
}

static tw_stmt *choose(tw_ir *ir, tw_stmt *gemm, void *data) {
    tw_compilation *compilation = data;
    if (gemm->op != TW_GEMM)
        return gemm;
    bool fits_groups =
        tw_thread_count(ir) % TW_WARP_GROUP == 0 && tw_shape_of_gemm(gemm).m % (TW_MMA_ROWS * GROUP_WARPS) == 0;
    bool has_wgmma = compilation->chip->engines[TW_TENSOR].exists;
    tw_dtype types[2];
    const char *obstacle = why_not_tensor_cores(ir, gemm, has_wgmma && fits_groups, types);
    const tw_buffer *c = gemm->regions[0].buffer;
    tw_dtype dtype = obstacle ? c->dtype : tw_is_float(c->dtype) ? TW_F32 : TW_I32;
    tw_block before = {0}, after = {0};
    if (!is_whole_matrix(gemm->regions) || c->dtype != dtype || c == gemm->regions[1].buffer ||
        c == gemm->regions[2].buffer)
        stage(ir, gemm, 0, TW_FRAGMENT, dtype, &before, &after);
    if (obstacle) {
        tw_note_fallback(compilation, gemm->position,
                         tw_format(ir->context, "the product does not use tensor cores: %s", obstacle));
        gemm = as_multiply_adds(ir, gemm);
    } else {
        gemm->engine = has_wgmma && fits_groups ? TW_TENSOR : TW_THREADS;
        if (has_wgmma && !fits_groups)
            tw_note_fallback(compilation, gemm->position,
                             "the product uses mma.sync: wgmma needs multiples of 64 rows and of 128 threads");
        place_operand(compilation, gemm, 1, types[0], &before);
        place_operand(compilation, gemm, 2, types[1], &before);
    }
    tw_emit(&before, gemm);
    tw_emit(&before, after.first);
    return before.first;
}

void tw_choose_products(tw_compilation *compilation) {
    tw_expand(compilation->ir, &compilation->ir->body, choose, compilation);
}
