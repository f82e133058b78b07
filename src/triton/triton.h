/* Triton's tiles are values. While the kernel is read, each is an expression for the element at (axis 0, axis 1, ...),
 * so that broadcasts, transposes and slices are substitutions, and an address is arithmetic that can be taken apart.
 * What cannot be such an expression, or is worth computing once, is a node, which expressions read like a buffer:
 *
 *     x = tl.load(X + first + tl.arange(0, 64))      x: load X, first + axis0
 *     y = tl.exp(x)[:, None]                         y: map exp(x[axis0])       the value is y[axis0], of shape 64 x 1
 *
 * Once every use is known, storage.c decides which nodes get memory, and lower.c writes the statements. */
#ifndef TW_TRITON_TRITON_H
#define TW_TRITON_TRITON_H

#include "capture/builder.h"

typedef struct {
    int rank;
    int64_t extents[TW_MAX_RANK];
} tw_shape;

/* What pointers point into: all the memory behind an argument, as elements of one type. */
typedef struct tw_allocation {
    const char *name;
    int argument; /* -1: the whole address space, for a pointer that was made from a number */
    tw_dtype dtype, index;
    tw_expr *size;
    tw_var *address;                /* NULL until something asks */
    struct tw_allocation *original; /* the same memory in its argument's type */
} tw_allocation;

typedef struct {
    tw_shape shape;
    tw_expr *element;
    tw_allocation *memory; /* if set, the value is pointers, and `element` counts from that memory's start */
} tw_array;

/* Beside each: its operands. */
typedef enum {
    TW_NODE_LET,      /* value */
    TW_NODE_MAP,      /* value */
    TW_NODE_LOAD,     /* pointers, mask. Zero where the mask is false */
    TW_NODE_STORE,    /* pointers, mask, value */
    TW_NODE_ATOMIC,   /* pointers, mask, value, optionally what is expected */
    TW_NODE_DOT,      /* a, b, c */
    TW_NODE_FOLD,     /* value. A reduction or a scan */
    TW_NODE_INSERT,   /* whole, part, a start for each axis */
    TW_NODE_EFFECT,   /* the statement's arguments */
    TW_NODE_VARIABLE, /* what a loop carries, or a branch decides */
    TW_NODE_ASSIGN,   /* value */
    TW_NODE_BLOCK     /* the statement's arguments. A loop, a branch, or the kernel */
} tw_node_kind;

typedef struct tw_node tw_node;
typedef TW_LIST(tw_node *) tw_nodes;

/* Where a tile is read: in the loop that computes `root`, at these expressions of that one's axes. */
typedef struct {
    tw_node *root;
    int64_t lanes; /* of that loop */
    tw_expr *at[TW_MAX_RANK];
} tw_reading;

struct tw_node {
    tw_node_kind kind;
    tw_position position;
    tw_node *parent;
    int side; /* of the parent */
    const char *name;
    tw_shape shape; /* of the result */
    tw_buffer *tile;
    tw_var *var; /* of a let, or a loop's index */
    TW_LIST(tw_array) operands;
    tw_stmt *stmt; /* the operation and attributes of what it becomes */
    int64_t strides[TW_MAX_RANK];
    tw_node *target; /* of an assignment */
    tw_nodes assignments, sides[2];
    struct tw_carrying *carrying;

    /* storage.c */
    bool is_live, is_pinned, is_inlined, wants_shared;
    tw_nodes users;
    TW_LIST(tw_reading) readings;
    int read_count;

    /* demand.c */
    int visit;
    struct tw_prefix *needed;

    /* lower.c. The storage has some of the result's axes, in this order. */
    tw_buffer *storage;
    tw_expr *scalar; /* in its place, for a result of one element */
    int axes[TW_MAX_RANK];
};

/* An IR parameter, and how a launch gets it. */
typedef struct {
    int argument;
    const char *how;
} tw_origin;

typedef struct {
    tw_buffer *buffer;
    tw_allocation *memory;
} tw_memory_view;

typedef struct tw_triton {
    tw_builder *builder;
    tw_ir *ir;
    tw_var *axes[TW_MAX_RANK];
    TW_LIST(tw_array) values;
    tw_node kernel, *block;
    int side;
    tw_nodes doubted;         /* lets that an access takes not to be negative, and that are yet to be checked */
    tw_nodes of_var, of_tile; /* by id, with gaps */
    TW_LIST(tw_origin) origins;
    TW_LIST(tw_allocation *) memories;
    TW_LIST(tw_memory_view) views;
    int product_stages, other_stages, visit;
    bool finds_regions, turns_tails;
    bool is_wide; /* some argument has 2^31 elements or more */
} tw_triton;

#define TW_OBJECT(t, ...) TW_REFUSE((t)->builder, __VA_ARGS__)

/* ---- Values and nodes (arrays.c) ---- */

int64_t tw_lane_count(const tw_shape *shape);
bool tw_same_shape(const tw_shape *a, const tw_shape *b);
const char *tw_spell_shape(tw_triton *t, const tw_shape *shape);
/* Tells index arithmetic how far each axis goes, or with NULL that it may go any way. */
void tw_limit_axes(tw_triton *t, const tw_shape *shape);
bool tw_has_lanes(const tw_triton *t, const tw_expr *expr);
/* The element at other coordinates. */
tw_expr *tw_element_at(tw_triton *t, const tw_array *array, tw_expr *const *at);
/* Broadcasts them against each other. */
void tw_broadcast_all(tw_triton *t, int count, tw_array *arrays);

tw_node *tw_add_node(tw_triton *t, tw_node_kind kind, int count, const tw_array *operands);
/* Gives a node a result, and returns that as a value. */
tw_array tw_result_of(tw_triton *t, tw_node *node, const tw_shape *shape, tw_dtype dtype);
tw_expr *tw_bind_scalar(tw_triton *t, tw_expr *value);
void tw_file_node(tw_triton *t, tw_nodes *table, int id, tw_node *node);
/* The node that a variable or a load stands for, or NULL. */
tw_node *tw_maker_of(const tw_triton *t, const tw_expr *expr);
/* The node that a value is, element for element, or NULL. */
tw_node *tw_plain_node(tw_triton *t, const tw_array *array);
bool tw_lies_within(const tw_node *node, const tw_node *block);
/* The result of elementwise work, as a node unless it is index arithmetic. */
tw_array tw_computed(tw_triton *t, const tw_shape *shape, tw_expr *element);
static inline tw_array tw_scalar_array(tw_expr *value) { return (tw_array){.element = value}; }

/* A literal gets the type that Triton gives it on its own. */
tw_array tw_array_of(tw_triton *t, tw_operand operand);
tw_operand tw_give_array(tw_triton *t, tw_array array);
tw_operand tw_give_arrays(tw_triton *t, int count, const tw_array *arrays);

/* ---- Types (types.c) ---- */

/* Refuses pointers. */
tw_array tw_numbers_of(tw_triton *t, tw_operand operand, const char *what);
tw_array tw_integers_of(tw_triton *t, tw_operand operand, const char *what);
tw_array tw_array_as(tw_triton *t, tw_operand operand, tw_dtype dtype);
/* The same pointers, counted from the start of the address space. */
tw_array tw_as_absolute(tw_triton *t, tw_array pointers);

/* ---- Parameters (actions.c) ---- */

void tw_add_parameter(tw_triton *t, tw_parameter parameter, tw_origin origin);

/* ---- Polynomials (polynomial.c): affine forms whose atoms are products in a fixed order ---- */

/* Looks through lets. If `dtype` is i32, the result is right only modulo 2^32. */
tw_affine tw_expanded(tw_triton *t, tw_expr *expr, tw_dtype dtype);
tw_affine tw_product(tw_triton *t, const tw_affine *a, const tw_affine *b);
/* Moves the terms that the one-term `divisor` divides out of `sum`, and returns their quotient. */
tw_affine tw_take_multiples(tw_triton *t, tw_affine *sum, const tw_affine *divisor);
/* Moves the terms that differ between lanes out of `sum`, and returns them. */
tw_affine tw_take_lanes(tw_triton *t, tw_affine *sum);
tw_affine tw_sum(tw_triton *t, const tw_affine *a, const tw_affine *b, int64_t factor_of_b);
static inline bool tw_is_nothing(const tw_affine *sum) { return !sum->terms.count && !sum->constant; }
tw_expr *tw_written(tw_triton *t, const tw_affine *sum, tw_dtype dtype);
/* i32, unless a term or a tensor needs more. A sum does not remember which of its factors were widened. */
tw_dtype tw_type_for(const tw_triton *t, const tw_affine *sum);
/* The same for the difference of the two sides of a comparison, which may overflow though they do not. */
tw_dtype tw_type_for_limit(const tw_triton *t, const tw_affine *limit);
/* The same value in terms of what exists outside a block, or NULL. Outside the kernel, only parameters do. */
tw_expr *tw_outside(tw_triton *t, tw_expr *expr, const tw_node *block);
/* The same in terms of parameters and program ids, or NULL. */
tw_expr *tw_at_start(tw_triton *t, tw_expr *expr);
/* Whether no term is negative. */
bool tw_is_natural(tw_triton *t, const tw_affine *sum);

/* ---- Storage (storage.c) and demand (demand.c) ---- */

void tw_plan_storage(tw_triton *t);
typedef TW_LIST(tw_expr *) tw_exprs;
/* Adds the parts of an expression that stand for nodes. */
void tw_find_reads(tw_triton *t, tw_expr *expr, tw_exprs *reads);
/* The node that a matrix is, or is the transpose of; else NULL. */
tw_node *tw_matrix_node(tw_triton *t, const tw_array *matrix);

/* Lanes of a tile: those whose coordinate on `axis` is below `limit`. */
typedef struct tw_prefix {
    int axis;
    tw_affine limit;
} tw_prefix;

typedef enum { TW_NO_BOUND, TW_UPPER_BOUND, TW_LOWER_BOUND } tw_bound_kind;
/* Reads a comparison as coordinate < limit, or as coordinate + limit >= 0. */
tw_bound_kind tw_read_bound(tw_triton *t, tw_expr *condition, tw_prefix *bound);
/* Whether an index is one coordinate plus what all lanes share, which goes in `limit`. */
bool tw_read_shift(tw_triton *t, tw_expr *index, tw_prefix *shift);
/* Whether a mask is false outside the prefix. */
bool tw_confines(tw_triton *t, tw_expr *mask, const tw_prefix *prefix);
/* Whether nothing outside the prefix of a node's result can reach memory. */
bool tw_needs_only(tw_triton *t, tw_node *node, const tw_prefix *prefix);

/* A test, over parameters and program ids, that holds only if the program has no effect at all. */
tw_expr *tw_is_idle(tw_triton *t);

/* ---- Accesses (regions.c) ---- */

typedef struct {
    tw_region region; /* no buffer if the lanes form none */
    int rank;
    int axes[TW_MAX_RANK]; /* the tile's long axes, from the slowest in memory to the fastest */
    tw_expr *condition;    /* NULL, or the region is right only if this holds */
} tw_footprint;

/* The memory that a load, a store or an atomic touches. */
tw_footprint tw_footprint_of(tw_triton *t, tw_node *access);
/* All of a memory, as a tensor with one axis. */
tw_buffer *tw_flat_view(tw_triton *t, tw_allocation *memory);

/* ---- Short last axes (tails.c) ---- */

/* Whether the tile has many rows of a few elements, and the target minds. `axes` gets the long axis and the short. */
bool tw_has_short_tail(const tw_triton *t, const tw_shape *shape, int axes[2]);

/* An access to such a tile, as one to consecutive elements. */
typedef struct {
    tw_array pointers, mask;
    tw_expr *position, *exists; /* of a lane of the tile, in the run */
    tw_expr *lane[TW_MAX_RANK]; /* of the tile, for a lane of the run */
} tw_run;

bool tw_find_run(tw_triton *t, const tw_array *pointers, const tw_array *mask, tw_run *run);

/* ---- Statements (lower.c, coalesce.c) ---- */

void tw_lower_nodes(tw_triton *t);
/* Removes whole-tile copies whose two sides can be one buffer. */
void tw_coalesce(tw_ir *ir, tw_stmt **block);

typedef tw_operand tw_triton_action(tw_triton *t, const tw_operand *in);
tw_triton_action tw_triton_full, tw_triton_arange, tw_triton_broadcast, tw_triton_reshape, tw_triton_permute,
    tw_triton_take, tw_triton_name;
tw_triton_action tw_triton_unary, tw_triton_binary, tw_triton_select, tw_triton_cast;
tw_triton_action tw_triton_load, tw_triton_store, tw_triton_atomic, tw_triton_dot, tw_triton_reduce, tw_triton_scan,
    tw_triton_insert, tw_triton_assert, tw_triton_print, tw_triton_meet;
tw_triton_action tw_triton_if, tw_triton_else, tw_triton_merge, tw_triton_for, tw_triton_while, tw_triton_enter,
    tw_triton_again, tw_triton_leave;

#endif
