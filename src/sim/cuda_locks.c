/* Order between blocks. A release leaves what its thread knew at an address. Whoever acquires there hears of that, and
 * of every release before it, at that address or by that block. */
#include "sim/cuda.h"

typedef struct tw_release {
    int64_t address;
    int number;
    uint32_t block, heard_by; /* the second counts from 1 */
    const int32_t *knowledge;
    struct tw_release *before[2];
} tw_release;

/* What the running block has heard of another, and the access through which. */
typedef struct tw_news {
    const tw_release *release;
    tw_sim_access acquire;
} tw_news;

static tw_release *latest_at(const tw_gpu *gpu, int64_t address) {
    for (int i = gpu->releases.count - 1; i >= 0; i--)
        if (gpu->releases.items[i]->address == address)
            return gpu->releases.items[i];
    return NULL;
}

void tw_release_at(tw_cuda_thread *thread) {
    tw_gpu *gpu = thread->gpu;
    tw_context *context = &gpu->launch->context;
    int count = gpu->launch->agent_count * gpu->launch->knowledge_stride;
    int32_t *knowledge = TW_NEW_ARRAY(context, int32_t, count);
    memcpy(knowledge, thread->knowledge, sizeof *knowledge * (size_t)count);
    thread->knowledge[(size_t)thread->index * (size_t)gpu->launch->knowledge_stride]++;
    tw_release *release = TW_NEW(context, tw_release);
    tw_release *last = gpu->releases.count ? gpu->releases.items[gpu->releases.count - 1] : NULL;
    *release = (tw_release){
        thread->operands[0], gpu->releases.count,
        gpu->block,          0,
        knowledge,           {latest_at(gpu, thread->operands[0]), last && last->block == gpu->block ? last : NULL}};
    TW_PUSH(context, gpu->releases, release);
}

void tw_acquire_at(tw_cuda_thread *thread) {
    tw_gpu *gpu = thread->gpu;
    tw_context *context = &gpu->launch->context;
    while ((uint32_t)gpu->news.count <= gpu->block)
        TW_PUSH(context, gpu->news, TW_NEW(context, tw_news));
    gpu->unheard.count = 0;
    TW_PUSH(context, gpu->unheard, latest_at(gpu, thread->operands[0]));
    while (gpu->unheard.count) {
        tw_release *release = gpu->unheard.items[--gpu->unheard.count];
        if (!release || release->heard_by > gpu->block)
            continue;
        release->heard_by = gpu->block + 1;
        tw_news *news = gpu->news.items[release->block];
        if (!news->release || news->acquire.block != gpu->block || release->number > news->release->number)
            *news = (tw_news){release, tw_thread_touch(thread, TW_SIM_READS).access};
        TW_PUSH(context, gpu->unheard, release->before[0]);
        TW_PUSH(context, gpu->unheard, release->before[1]);
    }
}

bool tw_has_heard_of(const tw_launch *launch, const tw_sim_access *earlier, const tw_sim_touch *touch) {
    const tw_gpu *gpu = launch->machine;
    const tw_news *news = earlier->block < (uint32_t)gpu->news.count ? gpu->news.items[earlier->block] : NULL;
    size_t stride = (size_t)launch->knowledge_stride;
    return news && news->release && news->acquire.block == gpu->block &&
           news->acquire.clock <= touch->knowledge[news->acquire.agent * stride] &&
           earlier->clock <= news->release->knowledge[earlier->agent * stride];
}
