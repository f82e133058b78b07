/* What the builder's files share. Each action is one function from operands to a result; builder.c has the table. */
#ifndef TW_CAPTURE_BUILDER_H
#define TW_CAPTURE_BUILDER_H

#include "analysis/index.h"
#include "base/text.h"
#include "tilewright_builder.h"

/* A block that is open, or once was. The outermost is the function, and the next a kernel. */
typedef struct tw_scope {
    struct tw_scope *parent;
    tw_stmt *owner;   /* NULL for those two */
    tw_stmt **before; /* a link that precedes the owner */
    tw_stmt **tail;
    bool closed, is_else;
    bool in_order;        /* a parallel loop whose iterations must run one after another */
    tw_block first, last; /* of a parallel loop: what starts and ends its body */
    tw_block after;       /* what follows the owner */
} tw_scope;

/* A buffer as the user sees it. If `indices` is set, element `coordinates` of the view is that element of the buffer.
 */
typedef struct tw_view {
    tw_buffer *buffer;
    tw_stmt *allocation; /* NULL for a tensor, and for a view of another view */
    tw_dtype dtype;
    struct tw_view *base; /* if set, the view is the bits of that one in row-major order, cut into other elements */
    int rank;
    tw_expr *shape[TW_MAX_RANK];
    tw_var *coordinates[TW_MAX_RANK];
    tw_expr **indices;
    tw_expr *outside; /* NULL, or what a read outside a tensor gives in place of zero */
    bool is_named, is_used, is_reducer;
    bool is_unpacked;   /* its base is bools, one for each bit */
    tw_combine combine; /* of a reducer */
} tw_view;

/* A box within a view. An axis that was given an index, not a slice, has no length. */
typedef struct {
    tw_view *view;
    tw_expr *start[TW_MAX_RANK], *length[TW_MAX_RANK];
    bool is_whole;
} tw_tile;

typedef struct {
    tw_expr *scalar;
    tw_tile *tile; /* both, for an element */
    const char *name;
    /* Where and when it was made. */
    tw_scope *scope;
    tw_stmt **link;
    tw_position position;
    int epoch;
} tw_value;

typedef enum { TW_DIALECT_GPU, TW_DIALECT_A2, TW_DIALECT_950 } tw_dialect;

/* A setting of the 950's that lasts until it is changed (modes.c). */
typedef struct {
    TW_LIST(tw_stmt *) subjects;
    tw_buffer *scalar; /* holds it; NULL if it is never set */
    unsigned values;   /* a bit for each that it may have */
} tw_sticky_mode;

/* One side of a conflict hint (advice.c). */
typedef struct {
    tw_tile tile;
    TW_LIST(tw_stmt *) loops; /* around it, outermost first */
    int label;
} tw_site;

/* What is gathered while a kernel of an Ascend dialect is open. */
typedef struct {
    int64_t most_threads; /* of the functions that use their thread index */
    bool needs_both;      /* Vector cores */
    tw_var *vid;          /* its Vector core's index, if it asked for one */
    tw_sticky_mode atomic_mode, hf32_mode;
    TW_LIST(tw_stmt *) masks;    /* the allocations of those that are kept unpacked */
    TW_LIST(tw_stmt *) unrolled; /* loops whose trips are to be written out */
    TW_LIST(tw_site) sites;
    int label_count, top_labels;
    TW_LIST(tw_buffer *) pinned; /* `address` says where, until the kernel ends */
    TW_LIST(tw_view *) pinned_views;
} tw_npu_kernel;

/* A barrier of threads, as T.sync_threads is. The last three fields are for teams.c. */
typedef struct {
    tw_stmt *stmt;
    int id;
    int64_t count;
    bool waits;
    int team, event;
    tw_buffer *phase;
} tw_thread_barrier_use;

/* What is gathered while a kernel of the GPU dialect is open. */
typedef struct {
    TW_LIST(int64_t) arrive_counts; /* of each mbarrier */
    TW_LIST(tw_thread_barrier_use) barriers;
    TW_LIST(tw_stmt *) atomics;    /* of single elements, that bind nothing */
    TW_LIST(tw_stmt *) tile_loops; /* the parallel loops that stand for tile operations */
} tw_gpu_kernel;

struct tw_builder {
    tw_context context;
    tw_ir *ir;
    tw_scope *scope;
    tw_stmt *preamble; /* the function's statements outside any kernel */
    int depth;
    int epoch; /* advances whenever a load may come to give another value */
    int effects;
    tw_dialect dialect; /* of the open kernel */
    int steps;          /* actions so far */
    tw_npu_kernel npu;
    tw_gpu_kernel gpu;
    bool is_wide; /* a tensor has an axis that 32 bits cannot index, so blocks and loops count in 64 */
    TW_LIST(tw_value *) values;
    TW_LIST(tw_view *) views;
    TW_LIST(tw_buffer *) written_in_parts; /* through a narrower view */
    TW_LIST(tw_var *) sizes;
    tw_buffer *memories[TW_DTYPE_COUNT]; /* the whole address space, for tensors that a pointer gives */
    TW_LIST(tw_var *) coordinates;       /* of layouts, which no statement binds */
    TW_LIST(const char *) sources;       /* the pieces of the IR's source */
    TW_LIST(tw_var *) unnamed;
    TW_LIST(tw_ir) kernels;
    struct tw_triton *triton; /* see triton/triton.h; NULL for TileLang */
};

#define TW_REFUSE(builder, ...) tw_fail(&(builder)->context, (builder)->ir->here, __VA_ARGS__)
#define TW_NOTHING ((tw_operand){.kind = TW_OPERAND_NONE})

/* ---- Operands (value.c). `what` names one in a message. ---- */

const char *tw_text_of(tw_builder *builder, tw_operand operand, const char *what);
int tw_choice_of(tw_builder *builder, tw_operand operand, const char *const *names, const char *what);
tw_dtype tw_dtype_of(tw_builder *builder, tw_operand operand);
bool tw_flag_of(tw_builder *builder, tw_operand operand, const char *what);
int64_t tw_number_of(tw_builder *builder, tw_operand operand, int64_t least, int64_t most, const char *what);
const tw_operand *tw_items_of(tw_builder *builder, tw_operand operand, int least, int most, const char *what);
tw_value *tw_look_up(tw_builder *builder, tw_operand operand);
tw_expr *tw_scalar_of(tw_builder *builder, tw_operand operand);
/* Also takes an element. */
tw_tile tw_tile_of(tw_builder *builder, tw_operand operand, const char *what);
tw_view *tw_view_of(tw_builder *builder, tw_operand operand, const char *what);

/* A variable that keeps `name` only until the user gives it one. */
tw_var *tw_unnamed_var(tw_builder *builder, const char *name, tw_dtype dtype);

tw_operand tw_give_value(tw_builder *builder, tw_expr *scalar, const tw_tile *tile);
tw_operand tw_give_scalar(tw_builder *builder, tw_expr *scalar);
tw_operand tw_give_scalars(tw_builder *builder, int count, tw_expr *const *scalars);
tw_operand tw_give_list(tw_builder *builder, int count, const tw_operand *items);
/* None for NULL. */
tw_operand tw_give_text(const char *text);

/* ---- Types (scalar.c) ---- */

/* A literal goes straight to `dtype`, without rounding on the way. */
tw_expr *tw_scalar_as(tw_builder *builder, tw_operand operand, tw_dtype dtype);
tw_expr *tw_index_of(tw_builder *builder, tw_operand operand, const char *what);

/* ---- Blocks (block.c) ---- */

void tw_append_stmts(tw_builder *builder, tw_stmt *stmts);
/* The value as it is now, however often it is used. */
tw_expr *tw_hold(tw_builder *builder, tw_expr *value);
/* tw_prove, knowing too what the open branches say of a variable's range. */
bool tw_prove_here(tw_builder *builder, tw_expr *condition);
/* The outermost parallel loop that is open, or NULL. */
tw_scope *tw_parallel_scope(const tw_builder *builder);
/* Refuses `what` inside a parallel loop. */
void tw_need_all_threads(tw_builder *builder, const char *what);
/* Opens loops over a box, which are parallel where that is allowed, and returns how many blocks tw_close must end. */
int tw_open_loops(tw_builder *builder, int rank, tw_expr *const *extents, bool in_order, tw_expr **indices);
void tw_open_stmt(tw_builder *builder, tw_stmt *stmt);
void tw_open_if(tw_builder *builder, tw_expr *condition);
void tw_close(tw_builder *builder, int count);

/* ---- Buffers (buffer.c) ---- */

tw_view *tw_new_view(tw_builder *builder, tw_buffer *buffer, int rank, tw_expr *const *shape);
/* Makes a view stand for the elements of another, in its own shape. */
void tw_replace_by_view(tw_builder *builder, tw_view *replaced, tw_view *base);
/* Makes `view` the bits of `base`, and returns it (recut.c). These two then access it. */
tw_view *tw_recut(tw_view *view, tw_view *base);
tw_expr *tw_read_recut(tw_builder *builder, const tw_view *view, tw_expr *const *indices);
void tw_write_recut(tw_builder *builder, const tw_view *view, tw_expr *const *indices, tw_expr *value);
/* A write of part of an element reads the rest, which must then have a value. */
void tw_clear_recut_tiles(tw_builder *builder);
/* Fixes its start as it is now. */
void tw_hold_tile(tw_builder *builder, tw_tile *tile);
tw_tile tw_whole_tile(tw_builder *builder, tw_view *view);
tw_tile tw_temporary(tw_builder *builder, const char *name, tw_space space, tw_dtype dtype, int rank,
                     tw_expr *const *shape);
/* Makes `view` the elements of `base`, where `offset`, an expression of its coordinates, counts in row-major order. */
void tw_map_view(tw_builder *builder, tw_view *view, const tw_view *base, tw_expr *offset);
tw_expr *tw_read(tw_builder *builder, tw_view *view, tw_expr *const *indices);
/* A store, or an atomic if `combine` is not negative. Returns the statement. */
tw_stmt *tw_write(tw_builder *builder, tw_view *view, tw_expr *const *indices, tw_expr *value, int combine);
const char *tw_show_shape(tw_builder *builder, int rank, tw_expr *const *lengths);

/* ---- The rest ---- */

/* `source`, or a copy of it if writing `target` element by element could change it. */
tw_tile tw_clear_of(tw_builder *builder, tw_tile source, const tw_tile *target);
/* A copy by TileLang's rules, or an atomic for each element if `combine` is not negative (copy.c). */
void tw_copy_tile(tw_builder *builder, tw_tile to, tw_tile from, int combine);
void tw_fill_tile(tw_builder *builder, tw_tile target, tw_expr *value, int combine);
/* False if the tile has a length that is not constant, or is part of a view that rewrites its accesses. */
bool tw_region_of(tw_builder *builder, const tw_tile *tile, tw_region *region);
/* Turns `element = element combine x` on a reducer into a contribution; false if the store is no such thing. */
bool tw_store_to_reducer(tw_builder *builder, const tw_tile *element, tw_expr *value);
/* The user's elements per access, or 0. */
int tw_width_of(tw_builder *builder, tw_operand width);
/* Gives a parallel loop the user's layout and access width. Returns the remark (annotate.c). */
const char *tw_annotate_loop(tw_builder *builder, tw_stmt *loop, tw_operand layout, tw_operand width);
/* The element at a position in row-major order, and how many there are (flat.c). */
tw_tile tw_flat_element(tw_builder *builder, tw_tile tile, tw_expr *position);
tw_expr *tw_tile_size(tw_ir *ir, const tw_tile *tile);
/* Authors give a mask far more room than its bits need, and each would now take a byte: this keeps those in use. */
void tw_trim_masks(tw_builder *builder);
/* The tail of a load leaves UB as it was. Where nothing else writes the tile, zeros serve as well, and need no mask. */
void tw_widen_sole_loads(tw_ir *ir);
/* Makes each subject of a sticky mode obey it (modes.c). */
void tw_apply_modes(tw_builder *builder);
/* Labels the statements that conflict hints speak of, checks pinned buffers and writes out unrolled loops (advice.c).
 */
void tw_apply_advice(tw_builder *builder);
/* Ends a kernel of the GPU dialect (teams.h). */
void tw_join_teams(tw_builder *builder);
/* Ends a kernel of an Ascend dialect (cores.c). */
void tw_divide_among_cores(tw_builder *builder);

/* Blames what is built next on this line, and keeps its own copy of the file's name. */
void tw_move_to_line(tw_builder *builder, tw_position position);

typedef tw_operand tw_performer(tw_builder *builder, const tw_operand *in);
tw_performer tw_build_name, tw_build_dtype, tw_build_show;
tw_performer tw_build_unary, tw_build_binary, tw_build_select, tw_build_cast, tw_build_bitcast, tw_build_extreme;
tw_performer tw_build_tensor, tw_build_allocate, tw_build_view, tw_build_shape, tw_build_strides, tw_build_index,
    tw_build_outside, tw_build_store;
tw_performer tw_build_copy, tw_build_transpose, tw_build_fill, tw_build_atomic;
tw_performer tw_build_gemm, tw_build_reduce, tw_build_scan;
tw_performer tw_build_kernel, tw_build_for, tw_build_parallel, tw_build_while, tw_build_if, tw_build_test,
    tw_build_else, tw_build_end, tw_build_break, tw_build_continue, tw_build_assert, tw_build_barrier, tw_build_print;
tw_performer tw_build_new_barriers, tw_build_event, tw_build_source, tw_build_extern, tw_build_mma, tw_build_shuffle,
    tw_build_run, tw_build_pointee;
tw_performer tw_build_reducer, tw_build_reset, tw_build_contribute;
tw_performer tw_build_coordinate, tw_build_lay_out, tw_build_block_order;
tw_performer tw_build_move, tw_build_store_mode, tw_build_within, tw_build_threads, tw_build_locate, tw_build_flat,
    tw_build_each, tw_build_overlaps, tw_build_unpack, tw_build_pack, tw_build_scope, tw_build_flag, tw_build_drain,
    tw_build_hf32_mode, tw_build_mutex, tw_build_meet;
tw_performer tw_build_advise, tw_build_versions, tw_build_pin, tw_build_site, tw_build_conflict;

static inline bool tw_is_long(const tw_tile *tile, int axis) {
    return tile->length[axis] && !tw_is_constant(tile->length[axis], 1);
}

/* The names of tw_combine's values. */
static inline const char *const *tw_combine_names(void) { return tw_ops[TW_REDUCE].attributes[0].values; }

/* Sizes each fragment that is used only by its elements to the parallel loops that fill it. */
void tw_grow_fragments(tw_ir *kernel);

#endif
