#include "ascend/relays.h"

#include "analysis/access.h"
#include "ascend/tiles.h"

typedef struct {
    tw_ir *ir;
    const tw_buffer *tile;
    bool (*may_read)(const tw_stmt *stmt, bool is_beside);
    TW_LIST(tw_stmt *) readers;
} search;

static void find_readers(search *s, tw_stmt *stmt, bool is_beside) {
    if (!s->may_read(stmt, is_beside)) {
        TW_EACH_STMT (inner, stmt->body)
            find_readers(s, inner, false);
        TW_EACH_STMT (inner, stmt->otherwise)
            find_readers(s, inner, false);
        return;
    }
    tw_accesses accesses = tw_accesses_of(s->ir, stmt);
    TW_EACH (access, accesses) {
        const tw_stmt *copy = access->stmt;
        if (access->region.buffer == s->tile && copy->op == TW_COPY && copy->regions[1].buffer == s->tile &&
            copy->regions[0].buffer->space == TW_UB && copy->regions[0].buffer != s->tile)
            TW_PUSH(s->ir->context, s->readers, access->stmt);
    }
}

/* The part of `source` that a part of the tile which it fills stands for. */
static tw_region part_of(tw_ir *ir, const tw_region *source, const tw_region *whole, const tw_region *part) {
    int own[TW_MAX_RANK], far[TW_MAX_RANK];
    tw_region found = tw_clone_region(ir, source);
    tw_long_axes(source, far);
    for (int i = 0, count = tw_long_axes(whole, own); i < count; i++) {
        tw_slice_region(ir, &found, far[i], part->start[own[i]], part->extent[own[i]]);
        if (part->valid && part->valid[own[i]])
            tw_limit_region(ir, &found, far[i], part->valid[own[i]]);
    }
    return found;
}

bool tw_skip_relay(tw_ir *ir, tw_stmt **link, int uses, bool (*may_read)(const tw_stmt *stmt, bool is_beside)) {
    const tw_stmt *load = *link;
    const tw_region *tile = &load->regions[0], *source = &load->regions[1];
    if (load->op != TW_COPY || tile->buffer->space != TW_UB || !tw_is_off_chip(source->buffer) || !tw_is_whole(tile) ||
        tile->buffer->dtype != source->buffer->dtype || tile->buffer->hand_ordered)
        return false;
    search s = {ir, tile->buffer, may_read};
    for (tw_stmt *stmt = load->next; stmt && s.readers.count < uses - 1; stmt = stmt->next) {
        int known = s.readers.count;
        if (!tw_mode_of(ir, stmt, s.tile))
            continue;
        find_readers(&s, stmt, true);
        if (s.readers.count == known)
            return false;
    }
    if (s.readers.count != uses - 1)
        return false;
    TW_EACH (reader, s.readers)
        (*reader)->regions[1] = part_of(ir, source, tile, &(*reader)->regions[1]);
    *link = load->next;
    return true;
}
