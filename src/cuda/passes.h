/* The passes that only CUDA has. */
#ifndef TW_CUDA_PASSES_H
#define TW_CUDA_PASSES_H

#include "layout/passes.h"

enum { TW_WARP_GROUP = 128, TW_MOST_THREADS = 1024 };

/* Sends each product to wgmma (the tensor engine) or to mma.sync (the threads), copying whatever operand is not where
 * the instruction can read it. One that fits neither becomes a parallel loop of multiply-adds. */
void tw_choose_products(tw_compilation *compilation);
tw_product_splits tw_list_product_splits(tw_compilation *compilation, const tw_stmt *gemm);

/* Gives copies between global and shared memory to TMA, in a kernel that has wgmma, or else to cp.async. A result that
 * leaves from registers goes through shared memory if TMA can then take it. Other copies are left to the threads.
 *
 *     copy C[m, n], acc    =>    copy staged, acc; copy C[m, n], staged on bulk_store */
void tw_choose_copies(tw_compilation *compilation);

/* Orders the grid. A kernel with a producer either asks for two resident blocks or loops over the grid. */
void tw_choose_grid(tw_compilation *compilation);
bool tw_has_room_for_two(const tw_chip *chip, int64_t shared_bytes);

/* Has cp.async fetch a band of narrow, misaligned rows as one run of memory, for the loop to read from shared memory.
 *
 *     parallel i, j = 16, 229 { x[i, j] = X[r + i, j] }
 *  => copy rows, X[r +: 16, 0 +: 229]; parallel i, j = 16, 229 { x[i, j] = rows[i, j] } */
void tw_stage_rows(tw_compilation *compilation);

/* Has two warp groups start their products in turn, in a loop that also has work for the threads. Left alone they stay
 * in step, and the tensor cores idle while both compute.
 *
 *     for k { gemm s; ...; gemm o }    =>    take; for k { gemm s; pass; ...; take; gemm o }; pass */
void tw_take_turns(tw_compilation *compilation);

/* Turns tile operations and sync into what each thread does, as calls of the primitives in prelude.cuh. Afterwards the
 * kernel has one thread axis, and program->threads and program->arguments are set. */
void tw_lower_to_threads(tw_compilation *compilation);

void tw_emit_cuda(tw_compilation *compilation);

#endif
