/* The tile IR: one form for every language, chip and stage of lowering.
 *
 * A kernel is a grid of independent blocks, each running a tree of statements, and it means what that tree means when
 * read in order. Expressions are immutable and have no effects; statements are edited in place. Every statement has
 * the same few operand lists, and one table (ops.c) says what they hold and which regions are read or written, so
 * printing, parsing, copying and dependence analysis need no case for a new operation. */
#ifndef TW_IR_IR_H
#define TW_IR_IR_H

#include "base/context.h"
#include "base/dtype.h"

typedef struct tw_expr tw_expr;
typedef struct tw_stmt tw_stmt;

/* ---- Storage ---- */

typedef enum {
    TW_GLOBAL,    /* a parameter. Outside its shape, on any axis, a read gives zero and a write does nothing */
    TW_SHARED,    /* one per block */
    TW_FRAGMENT,  /* one per block, spread over the registers of its threads */
    TW_LOCAL,     /* one per thread. Rank 0 is a mutable scalar */
    TW_WORKSPACE, /* global memory that the compiler asks for, one slice per resident block */
    TW_UB,
    TW_L1,
    TW_L0A,
    TW_L0B,
    TW_L0C,
    TW_SPACE_COUNT
} tw_space;

/* A layout writes each coordinate of a tile in mixed radix and sends each digit to a place; analysis/layout.h has the
 * algebra and a worked example. */
typedef enum { TW_IN_THREAD, TW_IN_OFFSET } tw_place; /* an offset is a register slot, or an element of memory */
enum { TW_REPLICA = -1, TW_MAX_DIGITS = 32 };

typedef struct {
    int axis; /* or TW_REPLICA: every value of the digit holds the same element */
    tw_place place;
    int64_t radix;
    int64_t weight; /* what one step adds to the coordinate */
    int64_t stride; /* what one step adds to the thread or offset */
} tw_digit;

typedef struct {
    int count;
    tw_digit digits[TW_MAX_DIGITS];
    /* offset ^= (offset >> shift) & (((1 << bits) - 1) << base) */
    struct {
        int bits, base, shift;
    } swizzle;
} tw_layout;

typedef struct {
    int id; /* its index in tw_ir.buffers */
    const char *name;
    tw_position position;
    tw_dtype dtype;
    tw_space space;
    int rank;
    tw_expr *shape[TW_MAX_RANK];   /* constant unless global */
    tw_expr *strides[TW_MAX_RANK]; /* global only, in elements */
    const tw_layout *layout;       /* NULL: row-major in memory, or not yet chosen for a fragment */
    int alignment;                 /* of the first element, in bytes: promised if global, else required. 0: none */
    bool may_overlap;              /* global only: may share bytes with the other parameters so marked */
    bool is_view;                  /* global only: its argument gives just the memory, of any shape and type */
    bool is_everywhere;            /* global only: all memory from TW_FIRST_ADDRESS on. The caller leaves it out */
    bool unchecked;                /* global only: accesses are known to lie inside */
    bool hand_ordered;   /* the author's signals order its accesses: between streams if global, else between pipes */
    int versions;        /* above 1, every access has one more index, last, that picks the version */
    int64_t address;     /* in bytes within its space; -1 until planned */
    int wanted_versions; /* above 0, how many the author asks for if a loop can give it versions */
    int labels;          /* see tw_conflict */
} tw_buffer;

#define TW_FIRST_ADDRESS INT64_C(256)
#define TW_ADDRESS_SPACE (INT64_C(1) << 47) /* in bytes */

/* A box within a buffer, or one element if `extent` is NULL. It takes its strides from the buffer. */
typedef struct {
    tw_buffer *buffer;
    tw_expr **start; /* tw_index_count(buffer) of them */
    int64_t *extent; /* one per axis */
    tw_expr **valid; /* NULL, or per axis NULL or how much of the extent exists; the rest acts as out of bounds */
} tw_region;

/* ---- Expressions ---- */

/* Bound once. The fields after `dtype` restate its binding for index arithmetic; see tw_derive_facts. */
typedef struct {
    int id; /* its index in tw_ir.vars */
    const char *name;
    tw_dtype dtype;
    tw_expr *definition;  /* of a let that reads no memory */
    tw_expr *low, *limit; /* low <= var < limit, for an index of a loop, the grid or the threads */
    int64_t min, max, multiple;
} tw_var;

typedef enum {
    TW_INT,   /* integers and bools */
    TW_FLOAT, /* already rounded to its type */
    TW_VAR,
    TW_LOAD,      /* buffer[args] */
    TW_ADDRESS,   /* &buffer[args], as a u64 that only a primitive may take; never bounds-checked */
    TW_PRIMITIVE, /* name(args): a target's function without effects, or a bare name if `integer` is 1 */
    TW_CAST,      /* to a float: nearest even. Float to integer: toward zero. Integer to integer: wraps */
    TW_BITCAST,
    TW_SELECT, /* only the chosen side is evaluated */
    TW_ADD,
    TW_SUB,
    TW_MUL,
    TW_DIV, /* floats only */
    TW_FLOOR_DIV,
    TW_FLOOR_MOD,
    TW_TRUNC_DIV,
    TW_TRUNC_MOD,
    TW_MIN, /* of a NaN and a number, the number */
    TW_MAX,
    TW_AND, /* bitwise. On bools AND and OR evaluate their second operand only if needed */
    TW_OR,
    TW_XOR,
    TW_SHIFT_LEFT,
    TW_SHIFT_RIGHT,
    TW_POW,
    TW_EQ,
    TW_NE,
    TW_LT,
    TW_LE,
    TW_NOT,
    TW_NEG,
    TW_ABS,
    TW_EXP,
    TW_EXP2,
    TW_LOG,
    TW_LOG2,
    TW_SQRT,
    TW_RSQRT,
    TW_TANH,
    TW_SIN,
    TW_COS,
    TW_ERF,
    TW_FLOOR,
    TW_CEIL,
    TW_ROUND, /* to nearest even */
    TW_TRUNC,
    TW_OPERATOR_COUNT
} tw_operator;

/* Both operands of a binary operator have one type. Indices are i32 or i64, and their arithmetic does not overflow. */
struct tw_expr {
    tw_operator op;
    tw_dtype dtype;
    tw_position position;
    uint32_t hash;
    int depth;         /* of the tree */
    int size;          /* its nodes, counting a shared one each time; stops at INT32_MAX */
    bool reads_memory; /* a load appears in the tree */
    int64_t integer;
    union {
        double real;
        tw_var *var;
        tw_buffer *buffer;
        const char *name;
    };
    int count;
    tw_expr *args[];
};

typedef enum { TW_TAKES_ANY, TW_TAKES_NUMBERS, TW_TAKES_INTEGERS, TW_TAKES_BITS, TW_TAKES_FLOATS } tw_domain;

typedef struct {
    const char *name;
    int arity;        /* -1: varies */
    tw_domain domain; /* TW_TAKES_BITS: integers and bools */
    bool compares;
    const char *symbol; /* its infix spelling in text IR, if it has one */
    int precedence;     /* C's order; higher binds tighter */
} tw_operator_info;

extern const tw_operator_info tw_operators[TW_OPERATOR_COUNT];

/* ---- Statements ---- */

/* What executes a statement. A chip (machine/chip.h) has some of these and says how they behave. */
typedef enum {
    TW_CONTROL, /* no engine: loops, branches and the scalars that every stream works out for itself */
    TW_THREADS,
    TW_TENSOR,     /* wgmma */
    TW_ASYNC_COPY, /* cp.async */
    TW_BULK_LOAD,  /* TMA */
    TW_BULK_STORE,
    TW_CUBE_S,
    TW_CUBE_MTE2,
    TW_CUBE_MTE1,
    TW_CUBE_M,
    TW_CUBE_FIX,
    TW_VECTOR_S,
    TW_VECTOR_MTE2,
    TW_VECTOR_V,
    TW_VECTOR_MTE3,
    TW_ENGINE_COUNT
} tw_engine;

/* An instruction stream: a group of warps, or a kind of core. */
typedef enum { TW_MAIN, TW_PRODUCER, TW_CUBE, TW_VECTOR, TW_ROLE_COUNT } tw_role;

enum { TW_VECTOR_CORES = 2, TW_SECOND_CORE = 16 };

/* The last two are for atomics alone. TW_COMPARE stores only if the old value has the bits of a second argument. */
typedef enum {
    TW_SUM,
    TW_MAXIMUM,
    TW_MINIMUM,
    TW_BIT_AND,
    TW_BIT_OR,
    TW_BIT_XOR,
    TW_EXCHANGE,
    TW_COMPARE,
    TW_COMBINE_COUNT
} tw_combine;

/* Beside each: its regions; its args; its vars. */
typedef enum {
    TW_ALLOC,  /* the whole buffer. Starts its scope, with undefined contents */
    TW_LET,    /* ; value; name */
    TW_STORE,  /* element; value */
    TW_ATOMIC, /* element; value, and for TW_COMPARE what is expected; optionally the old value */
    TW_FOR,    /* ; start, stop; index. The bounds are evaluated once */
    TW_WHILE,  /* ; condition */
    TW_BREAK,
    TW_CONTINUE,
    TW_IF,       /* ; condition */
    TW_PARALLEL, /* ; extents; indices. Iterations are unordered; the body holds no tile operation */
    TW_STREAM, /* ; ; optionally the Vector core. Neighbouring streams run at the same time, ordered only by signals and
                  waits */
    TW_FUNCTION, /* A vector function: its body, run in registers, or by `threads` threads if that is above 0 */
    TW_COPY,     /* to, from. Equal extents once those of 1 are dropped. Converts the type */
    TW_FILL,     /* to; value */
    TW_GEMM, /* c, a, b; clear, optionally last (Ascend: it hands c to the next copy by unit flags). c = (clear ? 0 : c)
                + a b, over the two axes that tw_matrix_axes names */
    TW_REDUCE,  /* to, from, optional scratch. Combines in the type of `to`, which drops the axis or keeps it as 1 */
    TW_SCAN,    /* to, from, optional scratch. Inclusive; may be in place */
    TW_ASSERT,  /* ; condition. `text` is the message */
    TW_PRINT,   /* ; values. In `text`, %d stands for an i64, %u and %x for a u64, %f for an f32, and %% for itself */
    TW_CLOCK,   /* ; ; count. How often this statement has run before, modulo the period */
    TW_BARRIER, /* Later work on `engine` waits for its earlier work. With no engine: for all of the stream's */
    TW_SIGNAL,  /* ; id. Sent once the earlier work of `from` is done */
    TW_WAIT,    /* ; id, phase. Holds back `to`. The phase is how often this id has been signalled before, modulo 2 */
    TW_LOCK,    /* ; id. Holds back the engine `mutex.pipe` until the last holder of this core's mutex has let it go */
    TW_UNLOCK,  /* ; id. Lets it go, once that engine's earlier work is done */
    TW_MEET,    /* A stream's earlier work, and that of the others `among` whom it meets, precedes their later work */
    TW_COMMIT,  /* Closes a group of work on the engine `group.of` */
    TW_AWAIT,   /* Waits until at most `pending` closed groups are unfinished */
    TW_CALL,    /* ; arguments; optionally the result. `text` names a target's primitive */
    TW_EXTERN,  /* a local scalar, for the result if anything reads that; arguments. Each thread calls the author's
                   function `text`,  which may read and write all of each buffer whose address it is given */
    TW_MMA,     /* c, a, b: the first of each thread's elements, in local arrays; its lane. A warp's c += a b, in PTX's
                   layouts for m16n8 and 32 bytes along K */
    TW_SHUFFLE, /* a local scalar; a value, a lane, the thread's own number. Each gets the value of that lane of its
                   warp */
    TW_OP_COUNT
} tw_op;

typedef enum { TW_ANY_SPLIT, TW_SPLIT_ROWS, TW_SPLIT_COLUMNS } tw_warp_policy;

/* The streams of every block; those of every block that have one role; or the two Vector cores of one block. */
typedef enum { TW_AMONG_ALL, TW_AMONG_KIND, TW_AMONG_PAIR } tw_company;

/* Whether a product first rounds float32 operands to 11 bits of fraction, and which way a tie then goes. TW_TF32 only
 * allows a GPU's tensor cores to ignore all but 10. */
typedef enum { TW_NO_HF32, TW_HF32_TIES_DOWN, TW_HF32_TIES_EVEN, TW_TF32 } tw_hf32;

/* A gemm may have two more regions, the scales of a and of b. Each is u16[ceil(K / 64), M or N], and holds two bytes
 * that multiply 32 elements along K by 2^(byte - 127), or by NaN if 255. Its operands are then 8-bit floats, or both
 * u8: two 4-bit floats that are neighbours along K. Low bits come first. A copy to L0 may bring such scales as a third
 * region. */
enum { TW_SCALED_RUN = 32 };

enum { TW_MAX_REGIONS = 5, TW_MAX_ATTRIBUTES = 5, TW_KEEP_ROLLED = 2 };

struct tw_stmt {
    tw_op op;
    tw_position position;
    tw_stmt *next;
    tw_stmt *body, *otherwise;
    tw_engine engine; /* a loop or branch that has one is a single task, whose inside the scheduler leaves alone */
    tw_expr *guard;   /* NULL, or it runs only if this holds; a let that does not run is zero */
    int region_count, arg_count, var_count;
    tw_region regions[TW_MAX_REGIONS];
    tw_expr **args;
    tw_var **vars;
    const tw_layout *layout; /* of a parallel loop's iterations */
    const char *text;
    /* Every attribute defaults to zero. */
    union {
        int attributes[TW_MAX_ATTRIBUTES];
        struct {
            int stages;      /* a cap on buffer versions; below 2, no pipelining */
            int unroll;      /* 1: fully. TW_KEEP_ROLLED: not at all */
            int independent; /* iterations are blocks of the grid, which never meet in global memory */
            int sub_blocks;  /* a hint: iterations are independent, and meant for the two Vector cores in turn */
            int vector;      /* a hint: one thread's accesses are to move as vectors */
        } loop;
        struct {
            int vector;     /* the author's wish for elements per access */
            int is_implied; /* it stands for a tile operation, and is not the author's own loop */
        } parallel;
        struct {
            int vector;    /* as for a parallel loop */
            int multicast; /* both blocks of a cluster make this very copy, so each fetches half for the two */
        } copy;
        struct {
            int assumed;    /* a promise: the evaluator and the simulators check it, and a chip need not */
            int is_implied; /* the compiler's own, which may stop without its message where printing would cost speed */
        } check;
        struct {
            int role;
        } stream;
        struct {
            int threads;
            int cycles; /* an estimate, for the scheduler */
        } function;
        struct {
            int transpose_a, transpose_b, policy;
            int hf32;         /* a chip that cannot round so works in full precision */
            int scales_in_l0; /* the copies that loaded its operands gave them their scales */
        } gemm;
        struct {
            int combine;
            union {
                int axis;    /* of the source's buffer */
                int ordered; /* an atomic: it acquires and releases, for the whole block */
            };
            int keep;    /* reduce: combine with what `to` held */
            int reverse; /* scan */
        } fold;
        struct {
            int period;
        } clock;
        struct {
            int from, to; /* engines */
            int fence;    /* also publish ordinary writes to the engines that bypass them */
            int single;   /* between the Cube and one Vector core: the Cube adds TW_SECOND_CORE to reach the second */
        } sync;           /* barrier (fence only), signal, wait */
        struct {
            int pipe;
            int passes; /* the engine is not held back */
        } mutex;
        struct {
            int among;
        } meet;
        struct {
            int of, pending;
        } group;
    };
};

typedef enum { TW_READS = 1, TW_WRITES = 2, TW_UPDATES = TW_READS | TW_WRITES } tw_mode;

typedef struct {
    const char *name;
    const char *const *values; /* NULL-terminated names for an enum; NULL for a number */
} tw_attribute_info;

typedef struct {
    int least, most; /* most < 0: any number */
} tw_arity;

typedef struct {
    const char *name;
    tw_arity regions, args, vars;
    tw_mode modes[TW_MAX_REGIONS];
    int bodies;
    bool is_tile_op; /* all threads take part */
    bool has_text;
    tw_attribute_info attributes[TW_MAX_ATTRIBUTES];
} tw_op_info;

extern const tw_op_info tw_ops[TW_OP_COUNT];
extern const char *const tw_space_names[TW_SPACE_COUNT + 1];
extern const char *const tw_engine_names[TW_ENGINE_COUNT + 1];
extern const char *const tw_role_names[TW_ROLE_COUNT + 1];

/* The table's mode, less the read where this statement starts afresh (a gemm that clears, a reduce without `keep`). */
tw_mode tw_region_mode(const tw_stmt *stmt, int region);

/* ---- Advice: what the author says about scheduling. A statement's position names its advice, so whatever a pass makes
 * from the statement has it too. None of it changes the meaning. ---- */

typedef enum { TW_NO_FUNCTION, TW_SIMD_FUNCTION, TW_SIMT_FUNCTION } tw_vector_function;

enum { TW_ADVICE_FIELDS = 8, TW_CONFLICT_FIELDS = 6 };

typedef union {
    int fields[TW_ADVICE_FIELDS];
    struct {
        int is_staged, stage;  /* in the pipelined loop around it */
        int task;              /* above 0: neighbours with this number are one task */
        int latency, interval; /* above 0: of that task, in cycles */
        int function, threads; /* the kind of Vector function that the task is */
        int labels;
    };
} tw_advice;

/* Overrides the analysis for pairs of accesses. A label is one bit, and an access has it if its statement and its
 * buffer both do. */
typedef union {
    int fields[TW_CONFLICT_FIELDS];
    struct {
        int first, second;  /* labels */
        int loop;           /* the label of the loops that it speaks of, and of the kernel if of the top block */
        int within, across; /* one iteration; two */
        int exists;         /* else they never touch the same bytes */
    };
} tw_conflict;

extern const tw_attribute_info tw_advice_fields[TW_ADVICE_FIELDS], tw_conflict_fields[TW_CONFLICT_FIELDS];

/* ---- Kernels ---- */

typedef struct {
    tw_buffer *buffer; /* or else */
    tw_var *var;
    bool is_size;     /* a scalar that the caller leaves out: it is read from a shape or stride, and is not negative */
    bool is_natural;  /* a scalar that is promised not to be negative */
    bool is_positive; /* a natural one that is not zero either */
    int multiple;     /* above 1, the scalar is promised to be a multiple of this */
} tw_parameter;

typedef struct {
    tw_var *var; /* NULL on an axis that is absent */
    tw_expr *extent;
} tw_axis;

typedef enum { TW_ANY_ORDER, TW_ROW_PANELS, TW_COLUMN_PANELS } tw_block_order;

typedef struct {
    tw_context *context;
    tw_position here; /* given to every node that is made */
    const char *name;
    tw_position position;
    TW_LIST(tw_parameter) parameters;
    tw_axis grid[3];      /* extents depend on scalar parameters only */
    tw_axis threads[3];   /* constant extents */
    tw_var *block_count;  /* set once the body loops over the grid: any number of blocks from 1 to grid[0] may start */
    tw_block_order order; /* a hint: neighbouring blocks should fill panels... */
    int panel;            /* ...this many blocks across */
    bool may_keep_nans;   /* a minimum or maximum of a NaN and a number may be either */
    const char *source;   /* NULL, or the author's CUDA text, which comes before the kernel */
    tw_stmt *body;
    TW_LIST(tw_advice) advice;
    TW_LIST(tw_conflict) conflicts;
    /* Everything ever made for this kernel, in use or not, so that a pass can keep a table indexed by id. */
    TW_LIST(tw_var *) vars;
    TW_LIST(tw_buffer *) buffers;
    bool is_proving; /* see analysis/prove.c */
} tw_ir;

#endif
