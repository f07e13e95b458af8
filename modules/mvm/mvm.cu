// y = weights x, with x and y in pinned host memory.
//
// A word that has not been written yet holds BLANK, so the data is its own signal: there is no
// flag to fetch first and no fence to wait for. Frames take turns over SLOTS buffers, and a buffer
// is blanked again with the next frame.
//
// If PULLS, those buffers hold only the address of x, and the card reads x where it lies.
//
// Each block owns ROWS rows. A row is cut into SEGMENTS, and one warp sums one segment: a task.
// The constants come from Tiling in tiling.py.

constexpr unsigned BLANK = 0xffffffffu;
constexpr int WARP = 32;
constexpr int LINE_QUADS = 4;
constexpr int TASKS = ROWS * SEGMENTS;
constexpr int TASK_PACKS = LOADS * WARP;  // a pack is 16 bytes of weights
constexpr int QUADS_PER_PACK = HALF ? 2 : 1;  // a quad is four inputs
constexpr int PADDED_QUADS = SEGMENTS * TASK_PACKS * QUADS_PER_PACK;

struct Mailbox {
    unsigned first_frame, stop;
    alignas(64) unsigned gone;
};

__device__ float dot(float4 w, float4 x, float sum) {
    return fmaf(w.x, x.x, fmaf(w.y, x.y, fmaf(w.z, x.z, fmaf(w.w, x.w, sum))));
}

__device__ float4 as_floats(uint4 bits) {
    return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
            __uint_as_float(bits.w)};
}

// Volatile, or weights that stay in registers would be widened once, into twice as many.
__device__ float4 widen(unsigned low, unsigned high) {
    float4 wide;
    asm volatile("{.reg .f16 a, b, c, d; mov.b32 {a, b}, %4; mov.b32 {c, d}, %5;"
                 "cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; cvt.f32.f16 %2, c; cvt.f32.f16 %3, d;}"
                 : "=f"(wide.x), "=f"(wide.y), "=f"(wide.z), "=f"(wide.w) : "r"(low), "r"(high));
    return wide;
}

// One thread's share of a task's weights.
struct Packs {
    uint4 packs[LOADS];
};

template <class Load>
__device__ __forceinline__ Packs read_task(const uint4* weights, int task, Load load) {
    weights += task * TASK_PACKS + threadIdx.x % WARP;
    Packs share;
#pragma unroll
    for (int i = 0; i < LOADS; i++) share.packs[i] = load(weights + i * WARP);
    return share;
}

__device__ uint4 plainly(const uint4* from) { return *from; }
__device__ uint4 to_keep(const uint4* from) { return __ldcg(from); }
__device__ uint4 in_passing(const uint4* from) { return __ldcs(from); }

// One of COUNT tasks that are read for every frame. If all went through the L2 cache alike, each
// would be gone before its next turn. So those that it is to keep lie evenly among the others,
// and the cache and the memory deliver at the same time.
template <int COUNT>
__device__ __forceinline__ Packs stream_task(const uint4* weights, int task) {
    const bool kept = COUNT <= KEPT_TASKS || (long long)task * KEPT_TASKS % max(COUNT, 1) < KEPT_TASKS;
    return kept ? read_task(weights, task, to_keep) : read_task(weights, task, in_passing);
}

__device__ __forceinline__ void sum_task(const Packs& share, const float4* x, int task,
                                         float* partial) {
    const int lane = threadIdx.x % WARP;
    x += (task % SEGMENTS * TASK_PACKS + lane) * QUADS_PER_PACK;
    float sum = 0;
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const float4* inputs = x + i * WARP * QUADS_PER_PACK;
        const uint4 pack = share.packs[i];
        if (HALF)
            sum = dot(widen(pack.x, pack.y), inputs[0], dot(widen(pack.z, pack.w), inputs[1], sum));
        else
            sum = dot(as_floats(pack), inputs[0], sum);
    }
    for (int step = WARP / 2; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (lane == 0) partial[task] = sum;
}

// Whole cache lines are written, so the host never merges a part of one.
__device__ void deliver(const float* partial, unsigned* y) {
    __syncthreads();
    for (int row = threadIdx.x; row < ROW_STRIDE; row += blockDim.x) {
        float sum = 0;
        if (row < ROWS)
            for (int segment = 0; segment < SEGMENTS; segment++)
                sum += partial[row * SEGMENTS + segment];
        volatile unsigned* result = y + blockIdx.x * ROW_STRIDE + row;
        *result = min(__float_as_uint(sum), BLANK - 1);
    }
}

__device__ uint4 peek(const uint4* from) {
    uint4 quad;
    asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(quad.x), "=r"(quad.y), "=r"(quad.z), "=r"(quad.w) : "l"(from) : "memory");
    return quad;
}

// Where the host puts what this block needs for a quad of x.
__device__ int sent_place(int slot, int index) {
    return PULLS ? (slot * BLOCKS + blockIdx.x % BLOCKS) * LINE_QUADS : slot * QUAD_STRIDE + index;
}

// That quad of x, given what the host put there. BLANK becomes another NaN.
__device__ uint4 quad_of_x(uint4 sent, int index) {
    if (!PULLS) return sent;
    const uint4 quad = peek((const uint4*)((size_t)sent.y << 32 | sent.x) + index);
    const auto input = [=](unsigned bits, int k) {
        return 4 * index + k < COLUMNS ? min(bits, BLANK - 1) : 0;
    };
    return {input(quad.x, 0), input(quad.y, 1), input(quad.z, 2), input(quad.w, 3)};
}

// The graph path: one launch of `fetch` and `multiply` for each frame. For a frame that is on the
// card already, `gather` takes the place of `fetch`, and of _gather in kernel.py.

extern "C" __global__ void gather(const float* frame, const unsigned* columns, const double* refin,
                                  double gain, float* x) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < COLUMNS) x[i] = frame[columns[i]] * gain - (refin ? refin[columns[i]] : 0);
}

extern "C" __global__ void fetch(const uint4* host_x, uint4* x) {
    const int quad = blockIdx.x * blockDim.x + threadIdx.x;
    if (quad < QUADS) x[quad] = quad_of_x(host_x[sent_place(0, quad)], quad);
}

extern "C" __global__ __launch_bounds__(GRAPH_THREADS, 1) void multiply(
        const uint4* __restrict__ weights, const float4* __restrict__ x, unsigned* host_y) {
    __shared__ float partial[TASKS];
    weights += (size_t)blockIdx.x * TASKS * TASK_PACKS;
    for (int task = threadIdx.x / WARP; task < TASKS; task += GRAPH_THREADS / WARP)
        sum_task(stream_task<TASKS>(weights, task), x, task, partial);
    deliver(partial, host_y);
}

// The resident path: one launch serves frames until the host says stop or goes quiet. A block's
// first tasks stay in registers and the next in shared memory; the rest are read for each frame.

constexpr int THREADS = RESIDENT_THREADS, WARPS = THREADS / WARP;
constexpr int FIRST_CACHED = HELD_TURNS * WARPS, FIRST_STREAMED = FIRST_CACHED + CACHED_TASKS;
constexpr int STREAMED_TASKS = TASKS - FIRST_STREAMED;

// x crosses the bus once: each block's last warps relay a piece of it to all the blocks' others.
constexpr int WANTED_RELAYS = (QUADS + BLOCKS * WARP - 1) / (BLOCKS * WARP);
constexpr int RELAYS = WANTED_RELAYS < WARPS / 2 ? WANTED_RELAYS : WARPS / 2;
constexpr int READERS = THREADS - RELAYS * WARP;

__device__ void poke(uint4* to, uint4 quad) {
    asm volatile("st.volatile.global.v4.u32 [%4], {%0, %1, %2, %3};"
                 :: "r"(quad.x), "r"(quad.y), "r"(quad.z), "r"(quad.w), "l"(to) : "memory");
}

__device__ bool is_written(uint4 quad) {
    return max(max(quad.x, quad.y), max(quad.z, quad.w)) != BLANK;
}

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// False when the kernel is to end. `alive` is on the card, where every block can afford to look.
__device__ bool await(const uint4* from, uint4& quad, volatile Mailbox* mailbox,
                      volatile unsigned* alive) {
    unsigned long long since = 0;
    for (unsigned looks = 1; !is_written(quad = peek(from)); looks++) {
        if (looks % 256) continue;
        if (!*alive) return false;
        if (!since) since = nanoseconds();
        const bool leader = blockIdx.x == 0 && threadIdx.x == 0;
        if (nanoseconds() - since > QUIET_NANOSECONDS || (leader && mailbox->stop)) {
            *alive = 0;
            mailbox->gone = 1;
            return false;
        }
    }
    return true;
}

// The first held turn makes way for the streamed tasks, whose reading hides the work on the others.
__device__ __forceinline__ void sum_all(Packs (&held)[HELD_TURNS], const uint4* cached,
                                        const uint4* streamed, const float4* x, float* partial) {
    const int warp = threadIdx.x / WARP;
#pragma unroll
    for (int turn = 0; turn < HELD_TURNS; turn++) {
        if (turn * WARPS + warp < TASKS) sum_task(held[turn], x, turn * WARPS + warp, partial);
        if (turn == 0 && warp < STREAMED_TASKS)
            held[0] = stream_task<STREAMED_TASKS>(streamed, warp);
    }
#pragma unroll 1
    for (int task = warp; task < max(CACHED_TASKS, STREAMED_TASKS); task += WARPS) {
        if (task < CACHED_TASKS)
            sum_task(read_task(cached, task, plainly), x, FIRST_CACHED + task, partial);
        if (task < STREAMED_TASKS) sum_task(held[0], x, FIRST_STREAMED + task, partial);
        if (task + WARPS < STREAMED_TASKS)
            held[0] = stream_task<STREAMED_TASKS>(streamed, task + WARPS);
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void resident(
        const uint4* __restrict__ weights, uint4* host_x, uint4* relay, unsigned* host_y,
        volatile Mailbox* mailbox) {
    extern __shared__ uint4 shared[];
    uint4* x = shared;
    uint4* cached = x + PADDED_QUADS;
    float* partial = (float*)(cached + CACHED_TASKS * TASK_PACKS);
    volatile unsigned* alive = (unsigned*)(relay + SLOTS * QUAD_STRIDE);
    const int warp = threadIdx.x / WARP;

    weights += (size_t)blockIdx.x * TASKS * TASK_PACKS;
    Packs held[HELD_TURNS];
#pragma unroll
    for (int turn = 0; turn < HELD_TURNS; turn++)
        held[turn] = read_task(weights, min(turn * WARPS + warp, TASKS - 1), in_passing);
    for (int i = threadIdx.x; i < CACHED_TASKS * TASK_PACKS; i += THREADS)
        cached[i] = in_passing(weights + FIRST_CACHED * TASK_PACKS + i);
    for (int i = QUADS + threadIdx.x; i < PADDED_QUADS; i += THREADS) x[i] = {0, 0, 0, 0};
    if (threadIdx.x == 0) partial[0] = __uint_as_float(mailbox->first_frame);
    __syncthreads();

    const bool relays = threadIdx.x >= READERS;
    const int first = relays ? ((WARPS - 1 - warp) * BLOCKS + blockIdx.x) * WARP + threadIdx.x % WARP
                             : threadIdx.x;
    const int step = relays ? RELAYS * BLOCKS * WARP : READERS;
    for (unsigned frame = __float_as_uint(partial[0]);; frame++) {
        const int slot = frame % SLOTS, before = (frame - 1) % SLOTS;
        bool running = true;
        for (int i = first; i < QUADS; i += step) {
            uint4 quad;
            uint4* relayed = relay + slot * QUAD_STRIDE + i;
            running = await(relays ? host_x + sent_place(slot, i) : relayed, quad, mailbox, alive);
            if (!running) break;
            if (relays)
                poke(relayed, quad_of_x(quad, i));
            else
                x[i] = quad;
        }
        if (!__syncthreads_and(running)) return;

        sum_all(held, cached, weights + FIRST_STREAMED * TASK_PACKS, (float4*)x, partial);
        deliver(partial, host_y + slot * BLOCKS * ROW_STRIDE);

        if (warp < STREAMED_TASKS) held[0] = read_task(weights, warp, in_passing);
        // The host sent this frame, so every block is done with the one before.
        for (int i = first; relays && i < QUADS; i += step) {
            poke(relay + before * QUAD_STRIDE + i, {BLANK, BLANK, BLANK, BLANK});
            poke(host_x + sent_place(before, i), {BLANK, BLANK, BLANK, BLANK});
        }
        if (relays) __threadfence_system();
    }
}
