/* What the author of an Ascend kernel says about scheduling and placement. */
#include "ir/advice.h"

#include "base/integer.h"
#include "capture/cores.h"
#include "lower/passes.h"

enum { MOST_LABELS = 31, MOST_VERSIONS = 64, MOST_TRIPS_WRITTEN_OUT = 64 };

tw_operand tw_build_advise(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    const char *names[TW_ADVICE_FIELDS + 1] = {0};
    for (int i = 0; i < TW_ADVICE_FIELDS; i++)
        names[i] = tw_advice_fields[i].name;
    ir->here.advice = (int)tw_number_of(builder, in[0], 0, ir->advice.count, "the earlier advice");
    tw_advice advice = tw_advice_at(ir, ir->here);
    const tw_operand *changes = tw_items_of(builder, in[1], 0, TW_ADVICE_FIELDS, "advice");
    for (int i = 0; i < in[1].count; i++) {
        const tw_operand *pair = tw_items_of(builder, changes[i], 2, 2, "a field and its value");
        int field = tw_choice_of(builder, pair[0], names, "a field of advice");
        const char *const *values = tw_advice_fields[field].values;
        const char *what = tw_format(ir->context, "the %s", names[field]);
        advice.fields[field] = values ? tw_choice_of(builder, pair[1], values, what)
                                      : (int)tw_number_of(builder, pair[1], 0, INT32_MAX, what);
    }
    if (in[1].count)
        tw_advise(ir, &ir->here, advice);
    return (tw_operand){.kind = TW_OPERAND_INTEGER, .integer = ir->here.advice};
}

static tw_buffer *on_chip(tw_builder *builder, tw_operand given) {
    tw_buffer *buffer = tw_view_of(builder, given, "what is annotated")->buffer;
    if (buffer->space == TW_GLOBAL)
        TW_REFUSE(builder, "`%s` is a tensor, and this annotation is for tiles on the chip", buffer->name);
    return buffer;
}

tw_operand tw_build_versions(tw_builder *builder, const tw_operand *in) {
    tw_buffer *buffer = on_chip(builder, in[0]);
    int count = (int)tw_number_of(builder, in[1], 1, MOST_VERSIONS, "a count of versions");
    if (buffer->wanted_versions && buffer->wanted_versions != count)
        TW_REFUSE(builder, "`%s` is given %d versions, and also %d\tA buffer and its views have one count.",
                  buffer->name, buffer->wanted_versions, count);
    buffer->wanted_versions = count;
    return TW_NOTHING;
}

/* ---- Pinned addresses. The compiler places buffers itself, which is the same unless the author passes data from one
 * buffer to another by giving both the same bytes. ---- */

static bool holds_the_same_rows(const tw_buffer *a, const tw_buffer *b) {
    return a != b && a->space == TW_UB && b->space == TW_UB && a->dtype == b->dtype && a->rank && b->rank &&
           tw_element_count(a) == tw_element_count(b) && tw_extent(a, a->rank - 1) == tw_extent(b, b->rank - 1);
}

tw_operand tw_build_pin(tw_builder *builder, const tw_operand *in) {
    tw_buffer *buffer = on_chip(builder, in[0]);
    int64_t address = tw_number_of(builder, in[1], 0, INT32_MAX, "an address");
    tw_view *view = tw_view_of(builder, in[0], "what is annotated");
    TW_EACH (earlier, builder->npu.pinned_views) {
        const tw_buffer *twin = (*earlier)->buffer;
        if (view->allocation && !view->is_used && (*earlier)->allocation && twin->address == address &&
            holds_the_same_rows(twin, buffer)) {
            tw_replace_by_view(builder, view, *earlier);
            return TW_NOTHING;
        }
    }
    buffer->address = address;
    TW_PUSH(&builder->context, builder->npu.pinned_views, view);
    TW_PUSH(&builder->context, builder->npu.pinned, buffer);
    return TW_NOTHING;
}

static bool lies_within(const tw_buffer *inner, const tw_buffer *outer) {
    return inner != outer && inner->space == outer->space && outer->address >= 0 && outer->address <= inner->address &&
           inner->address + tw_version_bytes(inner) <= outer->address + tw_version_bytes(outer);
}

typedef struct {
    tw_buffer *alias, *owner;
} twins;

static tw_expr *read_owner(tw_ir *ir, tw_expr *expr, void *data) {
    const twins *of = data;
    if (expr->op != TW_LOAD || expr->buffer != of->alias)
        return expr;
    tw_expr *offset = tw_index(ir, 0), *indices[TW_MAX_RANK];
    for (int axis = 0; axis < expr->count; axis++)
        offset = tw_add(ir, tw_times(ir, offset, tw_extent(of->alias, axis)), expr->args[axis]);
    for (int axis = of->owner->rank - 1; axis >= 0; offset = tw_over(ir, offset, tw_extent(of->owner, axis--)))
        indices[axis] = tw_simplify(ir, tw_modulo(ir, offset, tw_extent(of->owner, axis)));
    return tw_bitcast(ir, expr->dtype, tw_load(ir, of->owner, indices));
}

_Noreturn static void refuse_alias(tw_ir *ir, const twins *of) {
    tw_fail(ir->context, of->alias->position,
            "`%s` gets data only by sharing an address with `%s`\tMake it a view, with T.view or T.reinterpretcast.",
            of->alias->name, of->owner->name);
}

static tw_stmt *read_through(tw_ir *ir, tw_stmt *stmt, void *data) {
    const twins *of = data;
    if (stmt->op == TW_COPY && stmt->regions[1].buffer == of->alias)
        stmt = tw_as_parallel(ir, stmt);
    tw_rewrite_stmt(ir, stmt, read_owner, data);
    if (stmt->op != TW_ALLOC && tw_mode_of(ir, stmt, of->alias))
        refuse_alias(ir, of);
    return stmt;
}

/* The addresses that an access may touch, both included. */
static tw_interval hull_of(const tw_region *region) {
    const tw_buffer *buffer = region->buffer;
    tw_interval hull = {0, 0};
    for (int axis = 0; axis < buffer->rank; axis++) {
        tw_interval start = tw_bounds(region->start[axis]);
        int64_t extent = tw_extent(buffer, axis), length = tw_region_extent(region, axis);
        hull.min = hull.min * extent + tw_smaller(tw_larger(start.min, 0), extent - 1);
        hull.max = hull.max * extent + tw_smaller(tw_smaller(start.max, extent) + length, extent) - 1;
    }
    int bytes = tw_bytes(buffer->dtype);
    return (tw_interval){buffer->address + hull.min * bytes, buffer->address + (hull.max + 1) * bytes - 1};
}

/* Refuses a read of bytes that were last written, in the text, under another name. */
static void check_pins(tw_ir *ir) {
    tw_accesses accesses = tw_block_accesses(ir, ir->body);
    TW_EACH (read, accesses) {
        tw_buffer *buffer = read->region.buffer;
        if (buffer->address < 0 || !(read->mode & TW_READS))
            continue;
        tw_interval wanted = hull_of(&read->region);
        for (const tw_access *write = read; write-- > accesses.items;) {
            tw_buffer *other = write->region.buffer;
            if (other->address < 0 || other->space != buffer->space || !(write->mode & TW_WRITES))
                continue;
            if (other == buffer)
                break;
            tw_interval given = hull_of(&write->region);
            if (given.min <= wanted.min && wanted.max <= given.max)
                refuse_alias(ir, &(twins){buffer, other});
        }
    }
}

/* A buffer that is never written reads its twin, if it has just one: a written buffer of the same bytes. */
static void resolve_pins(tw_builder *builder) {
    tw_ir *ir = builder->ir;
    const tw_mode *modes = tw_buffer_modes(ir);
    TW_EACH (alias, builder->npu.pinned) {
        twins of = {*alias};
        int count = 0;
        TW_EACH (other, builder->npu.pinned) {
            bool holds = lies_within(*alias, *other), is_held = lies_within(*other, *alias);
            if (modes[(*alias)->id] != TW_READS || !(modes[(*other)->id] & TW_WRITES) || !(holds || is_held))
                continue;
            bool is_twin = holds && is_held && tw_bytes((*alias)->dtype) == tw_bytes((*other)->dtype);
            of.owner = is_twin || !count ? *other : of.owner;
            count += is_twin;
        }
        if (count == 1)
            tw_expand(ir, &ir->body, read_through, &of);
        else if (of.owner)
            refuse_alias(ir, &of);
    }
    if (builder->npu.pinned.count)
        check_pins(ir);
    TW_EACH (buffer, builder->npu.pinned)
        (*buffer)->address = -1;
}

/* ---- Conflict hints ---- */

tw_operand tw_build_site(tw_builder *builder, const tw_operand *in) {
    tw_site site = {tw_tile_of(builder, in[0], "a hint's region")};
    for (const tw_scope *scope = builder->scope; scope->owner; scope = scope->parent) {
        if (!tw_is_loop(scope->owner))
            continue;
        TW_PUSH(&builder->context, site.loops, NULL);
        for (int i = site.loops.count - 1; i >= 0; i--)
            site.loops.items[i] = i ? site.loops.items[i - 1] : scope->owner;
    }
    TW_PUSH(&builder->context, builder->npu.sites, site);
    return (tw_operand){.kind = TW_OPERAND_INTEGER, .integer = builder->npu.sites.count - 1};
}

static void add_label(tw_ir *ir, tw_position *position, int label) {
    tw_advice advice = tw_advice_at(ir, *position);
    advice.labels |= label;
    tw_advise(ir, position, advice);
}

tw_operand tw_build_conflict(tw_builder *builder, const tw_operand *in) {
    tw_ir *ir = builder->ir;
    tw_npu_kernel *npu = &builder->npu;
    tw_site *a = &npu->sites.items[tw_number_of(builder, in[0], 0, npu->sites.count - 1, "a site")];
    tw_site *b = &npu->sites.items[tw_number_of(builder, in[1], 0, npu->sites.count - 1, "a site")];
    bool is_everywhere = in[2].kind == TW_OPERAND_NONE;
    int shared = 0;
    while (shared < a->loops.count && shared < b->loops.count && a->loops.items[shared] == b->loops.items[shared])
        shared++;
    int level =
        is_everywhere ? 0 : (int)tw_number_of(builder, in[2], -1, shared - 1, "`level`, with these loops around it,");
    tw_conflict said = {.within = tw_flag_of(builder, in[3], "within"),
                        .across = tw_flag_of(builder, in[4], "across"),
                        .exists = tw_flag_of(builder, in[5], "exists")};
    if (npu->label_count + 3 > MOST_LABELS)
        return tw_give_text("the kernel has too many conflict hints, so this one is dropped");
    said.first = a->label = 1 << npu->label_count++;
    said.second = b->label = a == b ? a->label : 1 << npu->label_count++;
    said.loop = 1 << npu->label_count++;
    for (int i = 0; i < shared; i++)
        if (is_everywhere || i == level)
            add_label(ir, &a->loops.items[i]->position, said.loop);
    if (is_everywhere || level < 0)
        npu->top_labels |= said.loop;
    TW_PUSH(ir->context, ir->conflicts, said);
    return TW_NOTHING;
}

typedef struct {
    tw_builder *builder;
    tw_expr **values; /* of each let, by id */
} matcher;

static tw_expr *look_through(tw_ir *ir, tw_expr *expr, void *data) {
    tw_expr *value = expr->op == TW_VAR ? ((const matcher *)data)->values[expr->var->id] : NULL;
    return value ? tw_rewrite(ir, value, look_through, data) : expr;
}

static bool note_value(tw_stmt *stmt, void *data) {
    if (stmt->op == TW_LET)
        ((matcher *)data)->values[stmt->vars[0]->id] = stmt->args[0];
    return true;
}

static bool is_exactly(matcher *m, const tw_tile *tile, const tw_region *region) {
    tw_ir *ir = m->builder->ir;
    bool is_same = !tile->view->indices && !tile->view->base;
    for (int axis = 0; is_same && axis < tile->view->rank; axis++) {
        tw_expr *a = tw_rewrite(ir, tile->start[axis], look_through, m);
        tw_expr *b = tw_rewrite(ir, region->start[axis], look_through, m);
        is_same =
            (tw_same(a, b) || tw_prove_equal(ir, a, b)) &&
            tw_is_constant(tile->length[axis] ? tile->length[axis] : tw_index(ir, 1), tw_region_extent(region, axis));
    }
    return is_same;
}

static bool take_advice(tw_stmt *stmt, void *number) {
    stmt->position.advice = *(int *)number;
    return true;
}

static bool label_work(tw_stmt *stmt, void *data) {
    matcher *m = data;
    tw_ir *ir = m->builder->ir;
    if (!tw_is_work(stmt))
        return true;
    tw_accesses accesses = tw_accesses_of(ir, stmt);
    int labels = 0;
    TW_EACH (site, m->builder->npu.sites) {
        bool matches = false, differs = false;
        TW_EACH (access, accesses)
            if (access->region.buffer == site->tile.view->buffer)
                *(site->tile.is_whole || is_exactly(m, &site->tile, &access->region) ? &matches : &differs) = true;
        labels |= matches && !differs ? site->label : 0;
        site->tile.view->buffer->labels |= site->label;
    }
    if (labels) {
        add_label(ir, &stmt->position, labels);
        tw_walk(stmt->body, take_advice, &stmt->position.advice);
    }
    return false;
}

/* ---- Loops that are written out, so that each trip is scheduled by itself ---- */

static tw_stmt *lift_allocation(tw_ir *ir, tw_stmt *stmt, void *block) {
    (void)ir;
    if (stmt->op != TW_ALLOC)
        return stmt;
    tw_emit(block, stmt);
    return NULL;
}

static tw_stmt *write_out(tw_ir *ir, tw_stmt *loop, void *data) {
    const tw_builder *builder = data;
    bool is_asked = false;
    TW_EACH (each, builder->npu.unrolled)
        is_asked |= *each == loop;
    if (!is_asked || tw_advice_at(ir, loop->position).function || loop->args[0]->op != TW_INT ||
        loop->args[1]->op != TW_INT || tw_bounds(tw_trip_count(ir, loop)).max > MOST_TRIPS_WRITTEN_OUT ||
        tw_contains(loop->body, TW_BREAK) || tw_contains(loop->body, TW_CONTINUE))
        return loop;
    tw_block out = {0};
    tw_expand_all(ir, &loop->body, lift_allocation, &out);
    for (int64_t i = loop->args[0]->integer; i < loop->args[1]->integer; i++) {
        tw_stmt *trip = tw_clone_block(ir, loop->body);
        tw_rewrite_block(ir, trip, tw_substitution_rule,
                         &(tw_substitution){1, loop->vars, (tw_expr *[]){tw_integer(ir, loop->vars[0]->dtype, i)}});
        tw_emit(&out, trip);
    }
    return out.first;
}

void tw_apply_advice(tw_builder *builder) {
    tw_ir *ir = builder->ir;
    if (builder->npu.pinned.count)
        resolve_pins(builder);
    if (builder->npu.sites.count) {
        matcher m = {builder, TW_NEW_ARRAY(ir->context, tw_expr *, ir->vars.count)};
        tw_walk(ir->body, note_value, &m);
        tw_walk(ir->body, label_work, &m);
        add_label(ir, &ir->position, builder->npu.top_labels);
    }
    if (builder->npu.unrolled.count) {
        tw_expand(ir, &ir->body, write_out, builder);
        tw_derive_facts(ir);
    }
}
