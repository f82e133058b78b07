/* The builder: what a front end calls while it reads a user's kernel. It types the expressions, checks the shapes and
 * ends by giving text IR, for tw_kernel_create.
 *
 * Front ends are dynamically typed, and so is this interface: one function performs an action on a list of operands.
 * A scalar or a tile that the builder has made is known by its handle. A number is a literal, which takes its type
 * from where it is used. A result that is a constant int32 or bool comes back as a literal.
 *
 * A value means what it meant when it was made, whatever is stored before it is used. */
#ifndef TILEWRIGHT_BUILDER_H
#define TILEWRIGHT_BUILDER_H

#include "tilewright.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    TW_OPERAND_NONE,
    TW_OPERAND_BOOL,
    TW_OPERAND_INTEGER,
    TW_OPERAND_UNSIGNED, /* above INT64_MAX; `integer` holds its bits */
    TW_OPERAND_REAL,
    TW_OPERAND_TEXT,
    TW_OPERAND_LIST,
    TW_OPERAND_SLICE,  /* a list of start, stop and step */
    TW_OPERAND_SCALAR, /* `integer` is the handle */
    TW_OPERAND_TILE    /* a buffer or a box within one; `integer` is the handle */
} tw_operand_kind;

typedef struct tw_operand {
    tw_operand_kind kind;
    int count; /* of items */
    union {
        int64_t integer;
        double real;
        const char *text;
        const struct tw_operand *items;
    };
} tw_operand;

/* Beside each: its operands, then its result. Types go by their long names ("float16"); operators, spaces, combines
 * and policies by their names in text IR. An element is a scalar that TW_BUILD_INDEX made. */
typedef enum {
    /* The function */
    TW_BUILD_TENSOR, /* name or none, dtype, shape, strides or none -> tile */
    TW_BUILD_SCALAR, /* name, dtype, whether it is read from the tensors' sizes -> scalar */
    TW_BUILD_FINISH, /* name, the parameters in order -> the text IR of each kernel */
    /* Values */
    TW_BUILD_UNARY,   /* operator, a -> scalar */
    TW_BUILD_BINARY,  /* operator, a, b -> scalar */
    TW_BUILD_SELECT,  /* condition, a, b -> scalar */
    TW_BUILD_CAST,    /* dtype, a -> scalar */
    TW_BUILD_BITCAST, /* dtype, a -> scalar */
    TW_BUILD_EXTREME, /* dtype, whether the largest -> the finite end of its range */
    TW_BUILD_NAME,    /* value, name -> the value under that name */
    TW_BUILD_DTYPE,   /* value -> dtype */
    TW_BUILD_SHAPE,   /* tile -> extents */
    TW_BUILD_STRIDES, /* tile -> strides */
    TW_BUILD_SHOW,    /* value -> text for a message */
    /* Buffers */
    TW_BUILD_ALLOCATE, /* space, dtype, shape -> tile */
    TW_BUILD_VIEW,   /* buffer, shape, dtype or none, whether it may be smaller, a buffer to become that view or none ->
                        tile */
    TW_BUILD_INDEX,  /* tile, indices and slices -> element or tile */
    TW_BUILD_STORE,  /* element, value */
    TW_BUILD_ATOMIC, /* combine or none for a store, element or tile, value or tile, whether to return the old value,
                        lanes, whether it acquires and releases -> scalar or none */
    TW_BUILD_OUTSIDE, /* tensor, what a read outside its shape gives */
    /* Tile operations */
    TW_BUILD_COPY,      /* from, to, thread layout or none, elements per access or none -> remark */
    TW_BUILD_TRANSPOSE, /* from, to */
    TW_BUILD_FILL,      /* tile, value */
    TW_BUILD_GEMM,      /* a, b, c, transpose a, transpose b, policy, clear, none or the two scales (ir.h) */
    TW_BUILD_REDUCE,    /* combine, from, to, axis, clear, whether of magnitudes, whether a NaN wins */
    TW_BUILD_SCAN,      /* combine, from, to, axis, reverse */
    /* Blocks. Each of these opens one, which lasts until TW_BUILD_END. */
    TW_BUILD_KERNEL,   /* grid, threads, "gpu", "a2" or "950" -> [block indices, thread indices]. In the last two, no
                          threads   ask for the Vector core's index instead */
    TW_BUILD_FOR,      /* start, stop, step, stages, unroll (2: write each trip out, 3: use vectors) -> index */
    TW_BUILD_PARALLEL, /* extents, thread layout or none, elements per access or none -> [indices, remark] */
    TW_BUILD_WHILE,    /* followed by the making of its condition, and TW_BUILD_TEST */
    TW_BUILD_IF,       /* condition */
    /* Other statements */
    TW_BUILD_TEST, /* condition */
    TW_BUILD_ELSE,
    TW_BUILD_END,
    TW_BUILD_BREAK,
    TW_BUILD_CONTINUE,
    TW_BUILD_ASSERT,  /* condition, and a message or else none for a promise */
    TW_BUILD_BARRIER, /* its id or none, how many threads or none, whether to wait */
    TW_BUILD_PRINT,   /* a format as text IR has it, values */
    TW_BUILD_EFFECTS, /* -> how many statements so far do more than name a value */
    /* What one thread does by hand. */
    TW_BUILD_NEW_BARRIERS, /* the arrivals that each mbarrier counts -> the number of the first */
    TW_BUILD_EVENT,        /* an mbarrier's number, and a parity to wait for or else none to arrive */
    TW_BUILD_SOURCE,       /* CUDA text for the open kernel and later ones */
    TW_BUILD_EXTERN,       /* name, dtype or none, arguments -> scalar or none. An argument is a
                              scalar, text, or a list of one element for its address */
    TW_BUILD_MMA,          /* the first elements of c, a and b, the lane */
    TW_BUILD_SHUFFLE,      /* value, lane, the thread's own number -> that lane's value */
    TW_BUILD_RUN,          /* element, length -> the tile that starts there and runs along the last axis */
    TW_BUILD_POINTEE,      /* address, dtype, shape, strides or none -> the tensor that lies there */
    /* Reducers: fragments that the iterations of a parallel loop may update together. */
    TW_BUILD_REDUCER,    /* fragment, combine */
    TW_BUILD_RESET,      /* reducer */
    TW_BUILD_CONTRIBUTE, /* element of a reducer, value */
    /* Hints. A layout is [shape, coordinates, thread or none, offsets]: expressions of its coordinates, of which one
     * more than the shape has counts replicas. A remark is none, or why a valid layout was dropped. */
    TW_BUILD_COORDINATE,  /* extent -> scalar */
    TW_BUILD_LAY_OUT,     /* buffer, layout -> remark */
    TW_BUILD_BLOCK_ORDER, /* panel, whether by columns */
    /* The Ascend dialects. Pipes go by the vendor's names, in lower case. */
    TW_BUILD_MOVE,       /* from, to, relu, transpose, padding or none, whether each Vector core has half */
    TW_BUILD_STORE_MODE, /* the combine with which later moves to tensors are atomic, or none */
    TW_BUILD_HF32_MODE,  /* how later products of float32 round their operands: "none", "down" or "even" */
    TW_BUILD_WITHIN,     /* index, limit -> whether 0 <= index < limit; a literal if that is proved */
    TW_BUILD_THREADS,    /* extents -> thread indices */
    TW_BUILD_LOCATE, /* tile -> [its buffer, the row-major offset of its start, a number for the buffer, its space] */
    TW_BUILD_FLAT,   /* tile, position in row-major order -> element */
    /* Opens the blocks of a vector call: destination, count or none, operands, what a small last operand pairs with
     * -> [how many blocks, position, the destination's element, each operand's] */
    TW_BUILD_EACH,
    TW_BUILD_OVERLAPS, /* tile, tile -> whether they are of one buffer */
    TW_BUILD_UNPACK,   /* mask, whether to unpack one that is kept as numbers -> its bits as a tile of bools, or none */
    TW_BUILD_PACK,     /* mask, those bits once they have been changed */
    TW_BUILD_SCOPE,    /* opens a block: "cube", "vector", or "main" for either */
    TW_BUILD_FLAG,  /* whether to wait, from, to, id, whether with one Vector core. A pipe of none is the other kind of
                       core */
    TW_BUILD_MUTEX, /* whether to let go, pipe, id, whether the pipe goes on without waiting */
    TW_BUILD_MEET,  /* "all", "kind" or "pair"; a pipe that tells the kind of core, or none */
    TW_BUILD_DRAIN, /* pipe, or none for all */
    /* Advice on scheduling, by the field names of text IR. */
    TW_BUILD_ADVISE,   /* earlier advice or 0, [name, value] of each field to change -> the advice, now in force */
    TW_BUILD_VERSIONS, /* buffer, how many */
    TW_BUILD_PIN,      /* buffer, address */
    /* two sites, the level of the loop (-1: none) or none for all, whether within an
     * iteration, whether across, whether they conflict -> remark */
    TW_BUILD_CONFLICT,
    TW_BUILD_SITE, /* tile -> a number for it as it is now, and for the loops that are open */
    TW_BUILD_ACTION_COUNT
} tw_action;

typedef struct tw_builder tw_builder;

/* NULL if memory has run out. */
tw_builder *tw_builder_create(void);
void tw_builder_destroy(tw_builder *builder);

/* Such as "copy". */
const char *tw_action_name(tw_action action);

/* Performs an action on behalf of a line of the user's. What `result` points to lives as long as the builder. */
bool tw_build(tw_builder *builder, tw_action action, const char *file, int line, const tw_operand *operands, int count,
              tw_operand *result, tw_diagnostic *error);

#ifdef __cplusplus
}
#endif

#endif
