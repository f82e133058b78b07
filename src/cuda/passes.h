/* The passes that only CUDA has. */
#ifndef TW_CUDA_PASSES_H
#define TW_CUDA_PASSES_H

#include "layout/passes.h"

enum { TW_WARP_GROUP = 128, TW_MOST_THREADS = 1024 };

/* Sends each product to wgmma (the tensor engine) or to mma.sync (the threads), copying whatever operand is not where
 * the instruction can read it. One that fits neither becomes a parallel loop of multiply-adds. */
void tw_choose_products(tw_compilation *compilation);
double tw_product_cycles(const tw_chip *chip, const tw_stmt *gemm);
tw_product_splits tw_list_product_splits(tw_compilation *compilation, const tw_stmt *gemm);

/* Gives copies between global and shared memory to TMA, in a kernel that has wgmma, or else to cp.async. Other copies
 * are left to the threads. A shared tile that only hands a result on becomes a fragment, as warps stage their own. */
void tw_choose_copies(tw_compilation *compilation);

/* Orders the grid. A kernel with a producer either asks for two resident blocks or loops over the grid. */
void tw_choose_grid(tw_compilation *compilation);
/* The shared memory that buffers may take, if this many blocks are to be resident. */
int64_t tw_shared_limit(const tw_chip *chip, int blocks);
static inline bool tw_has_room_for_two(const tw_chip *chip, int64_t bytes) { return bytes <= tw_shared_limit(chip, 2); }

/* Makes clusters of two neighbours along the axis on which they share most loads. The grid then counts pairs.
 *
 *     grid y = 32 { copy b, B[k, x] }    =>    grid p = 16 { let y = 2 * p + rank; copy b, B[k, x] multicast=1 } */
void tw_pair_blocks(tw_compilation *compilation);
tw_expr *tw_rank_in_pair(tw_ir *ir);

/* For each thread; zero if they keep what they start with. */
typedef struct {
    int main, producer;
} tw_register_split;
tw_register_split tw_split_registers(const tw_chip *chip, int64_t threads, int blocks);
/* Adds the producer's threads to the program. A warp will do, but only a whole group can give up its registers. Two or
 * more warp groups that have the multiprocessor to themselves gain from those, and so does one that would otherwise
 * keep a second block out. */
tw_register_split tw_add_producer(tw_ir *ir, tw_program *program);

/* Has cp.async fetch a band of narrow, misaligned rows as one run of memory, for the loop to read from shared memory.
 *
 *     parallel i, j = 16, 229 { x[i, j] = X[r + i, j] }
 *  => copy rows, X[r +: 16, 0 +: 229]; parallel i, j = 16, 229 { x[i, j] = rows[i, j] } */
void tw_stage_rows(tw_compilation *compilation);

/* Has warp groups start their products in turn, in a loop that also has work for the threads. Left alone they stay
 * in step, and the tensor cores idle while all compute.
 *
 *     for k { gemm s; ...; gemm o }    =>    take; for k { gemm s; pass; ...; take; gemm o }; pass */
void tw_take_turns(tw_compilation *compilation);

/* Takes the guards off a loop whose products are in two stages, as ptxas would run guarded ones one at a time.
 *
 *     for s = 0, n + 1 { a(s) if s < n; b(s - 1) if 0 < s; c(s) if s < n }
 *  => a(0); for s = 0, n { c(s); if s + 1 < n { a(s + 1); b(s) } }; b(n - 1) */
void tw_peel_steps(tw_compilation *compilation);

/* Drops each await of products where none can be in flight, as in the steps that were peeled. */
void tw_drop_idle_awaits(tw_compilation *compilation);
/* Whether an engine may have work when a block reaches `until`, given whether it may at the start. */
bool tw_may_be_busy(tw_stmt *block, const tw_stmt *until, tw_engine engine, bool is_busy);

/* Turns tile operations and sync into what each thread does, as calls of the primitives in prelude.cuh. Afterwards the
 * kernel has one thread axis, and program->threads and program->arguments are set. */
void tw_lower_to_threads(tw_compilation *compilation);

/* Does sums and products of 16-bit floats two at a time, and converts small integers, such as quantised weights, by
 * their bits.
 *
 *     for j = 0, 2 { w[j] = f16(q[j] & 15) * s }    =>    set_pair(&w[0], mul(sub(bits, 1024.0), pair(s, s))) */
void tw_pair_halves(tw_compilation *compilation);

void tw_emit_cuda(tw_compilation *compilation);

#endif
