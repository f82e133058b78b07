/* See passes.h. Rows of an odd number of small elements start anywhere, so threads would read them 1 or 2 bytes at a
 * time. A band of whole rows is one run of memory, though, and often an aligned one. */
#include "analysis/subscript.h"
#include "analysis/taint.h"
#include "base/integer.h"
#include "base/text.h"
#include "cuda/passes.h"
#include "layout/traffic.h"

enum { NARROWEST_FAST_ACCESS = 4, SMALLEST_BAND = 1024, LARGEST_BAND = 32768 };

typedef struct {
    tw_expr *load, *replacement;
} staged_load;

typedef struct {
    const tw_mode *modes;
    tw_taint varying;
    tw_loop_view view;
    tw_block copies;
    TW_LIST(staged_load) staged;
} stager;

static bool is_whole_index(const tw_subscript_term *term, int axis) {
    return term->axis == axis && term->factor == 1 && term->weight == 1 && !term->radix;
}

/* The whole rows that the load reads over the loop, with the loop's indices for row and column. */
static bool find_band(const stager *s, const tw_expr *load, tw_region *band, tw_expr *indices[2]) {
    tw_ir *ir = s->view.ir;
    const tw_stmt *loop = s->view.loop;
    tw_buffer *tensor = load->buffer;
    int last = tensor->rank - 1;
    tw_subscripts subscripts = tw_subscripts_of(&s->view, tensor, load->args);
    const tw_subscript_term *terms = subscripts.terms.items;
    if (subscripts.tangled || subscripts.terms.count != 2 || !is_whole_index(&terms[0], last - 1) ||
        !is_whole_index(&terms[1], last) || terms[0].loop_axis == terms[1].loop_axis ||
        tw_vector_width(&subscripts, NULL, terms[1].loop_axis) * tw_bytes(tensor->dtype) >= NARROWEST_FAST_ACCESS)
        return false;
    tw_expr *start[TW_MAX_RANK];
    int64_t extent[TW_MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        int own = axis < last - 1 ? -1 : terms[axis - last + 1].loop_axis;
        start[axis] = tw_close_over(&s->view, load->args[axis]);
        extent[axis] = own < 0 ? 1 : loop->args[own]->integer;
        if (own >= 0) {
            indices[axis - last + 1] = tw_use(ir, loop->vars[own]);
            start[axis] = tw_sub(ir, start[axis], indices[axis - last + 1]);
        }
        start[axis] = tw_simplify(ir, start[axis]);
        if (start[axis]->reads_memory || !tw_is_stable(&s->view, start[axis]) ||
            tw_is_tainted(&s->varying, start[axis]))
            return false;
    }
    *band = tw_box(ir, tensor, start, extent);
    return tw_is_constant(start[last], 0) && tw_is_constant(tensor->shape[last], extent[last]) &&
           tw_is_constant(tensor->strides[last], 1) && tw_is_constant(tensor->strides[last - 1], extent[last]);
}

static tw_expr *stage_load(tw_ir *ir, tw_expr *load, void *data) {
    stager *s = data;
    TW_EACH (known, s->staged)
        if (tw_same(known->load, load))
            return known->replacement;
    tw_region band;
    tw_expr *indices[2];
    if (load->op != TW_LOAD || load->buffer->space != TW_GLOBAL || load->buffer->alignment < TW_VECTOR_BYTES ||
        (s->modes[load->buffer->id] & TW_WRITES) || !find_band(s, load, &band, indices))
        return load;
    int64_t bytes = tw_region_size(&band) * tw_bytes(load->dtype), vector = TW_VECTOR_BYTES / tw_bytes(load->dtype);
    if (bytes < SMALLEST_BAND || bytes > LARGEST_BAND || bytes % TW_VECTOR_BYTES ||
        band.extent[band.buffer->rank - 1] % vector == 0 ||
        tw_divisor(tw_buffer_offset(ir, band.buffer, band.start)) % vector)
        return load;
    const int64_t *shape = band.extent + band.buffer->rank - 2;
    tw_buffer *rows =
        tw_declare(ir, tw_format(ir->context, "%s_rows", band.buffer->name), TW_SHARED, load->dtype, 2, shape);
    rows->layout = tw_row_major(ir, 2, shape, 1);
    tw_emit(&s->copies, tw_copy(ir, tw_whole(ir, rows), band));
    s->copies.last->engine = TW_ASYNC_COPY;
    s->copies.last->copy.vector = (int)vector;
    TW_PUSH(ir->context, s->staged, (staged_load){load, tw_load(ir, rows, indices)});
    return s->staged.items[s->staged.count - 1].replacement;
}

static tw_stmt *stage_loop(tw_ir *ir, tw_stmt *loop, void *data) {
    stager *s = data;
    if (loop->op != TW_PARALLEL || loop->var_count < 2)
        return loop;
    s->view = tw_view_loop(ir, loop);
    s->copies = (tw_block){0};
    s->staged.count = 0;
    TW_EACH_STMT (stmt, loop->body)
        tw_rewrite_operands(ir, stmt, stage_load, s);
    tw_emit(&s->copies, loop);
    return s->copies.first;
}

void tw_stage_rows(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    if (compilation->plan.staged_stores)
        tw_expand(ir, &ir->body, stage_loop, &(stager){tw_buffer_modes(ir), tw_find_varying(ir)});
}
