// Running the blocks of a launch, and checking their accesses. It is linked into every kernel.
//
// A block's threads take turns on one core: each runs until it must wait, and says for what in
// `Thread.wait`. The kernel calls the functions named `__wb_`, with its thread and a *site*, the
// number of the instruction. launching.py has the same structs, and instrumenting.py their starts.

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef uint32_t u32;
typedef uint64_t u64;

enum { LANES = 32, WAIT_BITS = 3 };
// The low bits of `Thread.wait`. The others are the site.
enum { RUNNABLE, SPINNING, BARRIER, WARP, ENDED };
enum { READ = 0, WRITE = 1, ATOMIC = 2, VOLATILE = 4, COPY = 8, PADDING = 16, BLIND = 32 };
// Of a write that stored what another thread had, so that readers need not care who was last.
enum { AGREED = PADDING };
enum { NONE, STRAY, MISALIGNED, RACE, UNWRITTEN, DIVERGED, MASK, TIMEOUT, DEEP, FAILED, NO_MEMORY };

// Times are those of a clock that ticks whenever threads synchronise. 0 is never.
typedef struct { u32 time, block, site : 17, thread : 10, how : 5; } Access;
// Two readers are enough: a writer can be at most one of them. Likewise for atomic `updates`, which
// leave the plain `write` in place, since other threads' atomics may race with that alone.
typedef struct { Access write, updates[2], reads[2]; } Cell;
// Memory that a kernel may use. `cells` has one for each 2^shift bytes, or is null.
typedef struct { char* base; u64 size; Cell* cells; u64 shift, is_shared; } Object;
typedef struct {
    int64_t kind, block, thread, site, object, offset, size, other_block, other_thread, other_site;
} Report;

typedef struct {
    Object* objects;
    u64 count;
    void** arguments;
    u64 grid[3], block[3], shared_bytes, local_bytes, own_bytes;
    // The next block to run and the end of those to run. A failure lowers the end.
    u64 next, end, is_checked;
    double seconds;
    // How many more accesses may be checked.
    int64_t budget;
    char* output;
    u64 printed, room;
    // The checker's clock, and for each checked block in turn its index and its last fence.
    u64 time, checked;
    u64 (*blocks)[2];
    // For each 64 of a thread's `own_bytes`, where the variable ends that is there.
    u64* own_ends;
} Launch;

typedef struct Block Block;
typedef struct {
    u32 wait, index[3];
    Block* block;
    char *local, *top;
    void (**frame)(void*);
    u32 rank, mask;
    u64 value;
    // When it last met each lane of its warp, directly or through others.
    u32 met[LANES];
} Thread;

// What the lanes brought to their last meeting, and for each lane who came and who voted.
typedef struct { u64 values[LANES]; u32 present[LANES], votes[LANES]; } Warp;

struct Block {
    _Alignas(64) char* shared;
    Object* objects;
    void** arguments;
    u32 index[3], shape[3], grid[3];
    u32 size, votes, tally, calls, is_checked, began, barrier, acquired;
    u64 number;
    double deadline;
    Launch* launch;
    Thread* threads;
    Warp* warps;
    char *frames, *locals;
    // A race between writes counts only if the second, which is yet to come, changes the value.
    Report *report, doubt, unwritten;
    char *doubted, before[64];
    jmp_buf exit;
};

extern void wb_fast(Thread*), wb_checked(Thread*);
_Thread_local Thread* wb_current;

static _Noreturn void fail(Block* b, Report report) {
    // Garbage that was read explains what follows, but a race explains the garbage.
    *b->report = b->unwritten.kind && report.kind != RACE ? b->unwritten : report;
    b->report->block = b->number;
    longjmp(b->exit, 1);
}

static void settle_doubt(Block* b) {
    if (b->doubted && memcmp(b->doubted, b->before, b->doubt.size)) fail(b, b->doubt);
    b->doubted = NULL;
}

_Noreturn void __wb_stray(Thread* t, u32 site, int object, int64_t offset, u64 size) {
    settle_doubt(t->block);
    fail(t->block, (Report){STRAY, 0, t->rank, site, object, offset, size});
}

_Noreturn void __wb_fail(Thread* t, u32 site, const char* why) {
    fail(t->block, (Report){FAILED, 0, t->rank, site, 0, (int64_t)why});
}

void __wb_poll(Thread* t, u32 site) {
    Block* b = t->block;
    struct timespec clock;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);
    double now = clock.tv_sec + 1e-9 * clock.tv_nsec;
    if (!b->deadline) b->deadline = now + b->launch->seconds;
    if (now > b->deadline) fail(b, (Report){TIMEOUT, 0, t->rank, site});
    if (b->number >= __atomic_load_n(&b->launch->end, __ATOMIC_RELAXED)) longjmp(b->exit, 1);
}

// Return the object that a pointer of unknown origin is in, or -1 for the thread's own variables.
int __wb_find(Thread* t, u32 site, char* address, u64 size) {
    Block* b = t->block;
    u64 own = t->top - t->local, in_own = address - t->local, least = 4096;
    if (in_own < b->launch->own_bytes) own = b->launch->own_ends[in_own / 64];
    if (!size || (size <= own && in_own <= own - size)) return -1;
    u64 in_ids = address - (char*)b->index, in_index = address - (char*)t->index;
    if (size <= 12 && (in_ids <= 36 - size || in_index <= 12 - size)) return -1;
    int nearest = -1;
    for (u64 i = 0; i < b->launch->count; i++) {
        Object* o = &b->objects[i];
        u64 at = address - o->base, away = (int64_t)at < 0 ? -at : at < o->size ? 0 : at - o->size;
        if (size <= o->size && at <= o->size - size) return i;
        if (o->base && away < least) least = away, nearest = i;
    }
    __wb_stray(t, site, nearest, address - (nearest < 0 ? NULL : b->objects[nearest].base), size);
}

// A function that is not inlined, such as a recursive one, takes room for its variables.
char* __wb_enter(Thread* t, u32 site, u64 bytes) {
    if (++t->block->calls % 4096 == 0) __wb_poll(t, site);
    if (t->top - t->local + bytes > t->block->launch->local_bytes)
        fail(t->block, (Report){DEEP, 0, t->rank, site});
    return (t->top += bytes) - bytes;
}

void* __wb_frame(Thread* t, u32 site, u64 bytes) {
    Block* b = t->block;
    bytes = (bytes + 63) / 64 * 64 | 64;  // An odd number of cache lines spreads them over its sets.
    if (!b->frames && !(b->frames = aligned_alloc(64, bytes * b->size)))
        fail(b, (Report){NO_MEMORY});
    return b->frames + bytes * t->rank;
}

static int is_before(Access* a, Thread* t, Object* o) {
    Block* b = t->block;
    if (o->is_shared && a->time < b->began) return 1;
    if (a->time >= b->began) {
        if (a->thread == t->rank || a->time < b->barrier) return 1;
        if (a->thread / LANES == t->rank / LANES && a->time < t->met[a->thread % LANES]) return 1;
    }
    // A fence, and then an atomic that the other side reads, is how locks and flags pass data on.
    return !a->time || (a->time < b->launch->blocks[a->block][1] && a->time < b->acquired);
}

static int conflicts(Access* a, Thread* t, u32 how, Object* o) {
    // Old code makes shared memory volatile to rely on a warp's lockstep, which GPUs have given up.
    u32 exempt = o->is_shared && !((a->how | how) & ATOMIC) ? 0 : ATOMIC | VOLATILE;
    return !(a->how & exempt && how & exempt) && !is_before(a, t, o);
}

// A warp's own barrier orders all its accesses at once, so two of different warps are kept.
static void note(Access pair[2], Access now, Thread* t, Object* o) {
    Access *a = pair, *b = pair + 1;
    int are_apart = a->block != b->block || a->thread / LANES != b->thread / LANES;
    if (is_before(a, t, o)) *a = now;
    else if (!are_apart || is_before(b, t, o)) *b = now;
}

// This comes before an access that is within its object.
void __wb_check(Thread* t, u32 site, int object, char* address, u64 size, u32 how, u32 alignment) {
    Block* b = t->block;
    Launch* launch = b->launch;
    if (!b->is_checked || object < 0 || !size) return;
    settle_doubt(b);
    if (--launch->budget < 0) {
        b->is_checked = 0;
        return;
    }
    Object* o = &b->objects[object];
    u64 offset = address - o->base, unwritten = 0;
    Report report = {MISALIGNED, 0, t->rank, site, object, offset, size};
    if ((u64)address % alignment) fail(b, report);
    if (how & ATOMIC || (how & VOLATILE && !o->is_shared)) b->acquired = ++launch->time;
    if (!o->cells) return;
    Access now = {launch->time, launch->checked - 1, site, t->rank, how & ~(AGREED | BLIND)};
    Cell *first = o->cells + (offset >> o->shift), *last = o->cells + ((offset + size - 1) >> o->shift);
    for (Cell* c = first; c <= last; c++) {
        int is_settled = c->write.how & AGREED && !(how & WRITE) && c->write.time >= b->began;
        Access* other = !is_settled && conflicts(&c->write, t, how, o) ? &c->write : NULL;
        for (int i = 0; i < 2; i++)
            if (conflicts(&c->updates[i], t, how, o)) other = &c->updates[i];
        for (int i = 0; i < 2 && how & WRITE; i++)
            if (conflicts(&c->reads[i], t, how, o)) other = &c->reads[i];
        if (other) {
            report.kind = RACE, report.other_block = launch->blocks[other->block][0];
            report.other_thread = other->thread, report.other_site = other->site;
            int both_store = other->how & how & WRITE && !((other->how | how) & ATOMIC);
            if (!both_store || size > sizeof b->before) fail(b, report);
            b->doubt = report, b->doubted = address, now.how |= AGREED;
            memcpy(b->before, address, size);
        }
        unwritten += o->is_shared && c->write.time < b->began && c->updates->time < b->began;
        int is_own = c->write.time >= b->barrier && c->write.thread == t->rank;
        // A thread that looks at what its atomic returns may learn that it came last.
        if (how & WRITE && !(how & BLIND)) c->updates[0].time = c->updates[1].time = 0;
        if (how & WRITE && how & ATOMIC) note(c->updates, now, t, o);
        else if (how & WRITE) c->write = now;
        // Whatever would race with reading back one's own value races with its write.
        else if (!is_own) note(c->reads, now, t, o);
    }
    // A struct is copied with its padding, and an exchange may be the first to write.
    int uses = how & ATOMIC ? !(how & COPY) : !(how & (WRITE | PADDING));
    if (uses && unwritten > (how & COPY ? (u64)(last - first) : 0) && !b->unwritten.kind)
        b->unwritten = report, b->unwritten.kind = UNWRITTEN;
}

void __wb_fence(Thread* t, u32 site) {
    Launch* launch = t->block->launch;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (t->block->is_checked) launch->blocks[launch->checked - 1][1] = ++launch->time;
}

void __wb_vote(Thread* t, u32 site, int vote) { t->block->votes += vote; }
u32 __wb_tally(Thread* t, u32 site) { return t->block->tally; }

// A mask of 0 stands for whichever lanes come to this site.
void __wb_offer(Thread* t, u32 site, u32 mask, u64 value) {
    if (mask && !(mask >> t->rank % LANES & 1))
        fail(t->block, (Report){MASK, 0, t->rank, site, 0, mask});
    t->mask = mask, t->value = value;
}

static Warp* warp_of(Thread* t) { return &t->block->warps[t->rank / LANES]; }
u32 __wb_present(Thread* t, u32 site) { return warp_of(t)->present[t->rank % LANES]; }
u32 __wb_votes(Thread* t, u32 site) { return warp_of(t)->votes[t->rank % LANES]; }
u64 __wb_offered(Thread* t, u32 site, u32 lane) {
    return __wb_present(t, site) >> lane % LANES & 1 ? warp_of(t)->values[lane % LANES] : 0;
}

u64 __wb_nanoseconds(Thread* t, u32 site) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return clock.tv_sec * 1000000000ull + clock.tv_nsec;
}

static const char* checked_text(Thread* t, u32 site, char* text) {
    for (char* at = text; __wb_find(t, site, at, 1), *at;) at++;
    return text;
}

// Each conversion goes to the C library by itself, so that no text is read out of bounds.
int __wb_printf(Thread* t, u32 site, char* text, ...) {
    Launch* launch = t->block->launch;
    va_list values;
    va_start(values, text);
    int count = 0;
    for (const char* format = checked_text(t, site, text); *format;) {
        char piece[64] = "", *out = launch->output + launch->printed;
        u64 room = launch->room - launch->printed;
        u64 length = *format == '%' ? 1 + strspn(format + 1, "-+ #0123456789.*hlzjt") : 0;
        char kind = length && length < 30 ? format[length] : 0;
        int written;
        if (kind && strchr("fFeEgGaAdiouxXcps", kind)) {
            for (u64 i = 0, end = 0, stars = 0; i <= length; i++) {
                if (format[i] != '*') piece[end++] = format[i];
                else if (stars++ < 2) end += sprintf(piece + end, "%d", va_arg(values, int));
            }
            if (strchr("fFeEgGaA", kind)) {
                written = snprintf(out, room, piece, va_arg(values, double));
            } else {
                char* value = va_arg(values, char*);
                if (kind == 's' && value) checked_text(t, site, value);
                written = snprintf(out, room, kind == 's' && strchr(piece, 'l') ? "%s" : piece, value);
            }
            format += length + 1, count++;
        } else {
            written = snprintf(out, room, "%c", *format);
            format += kind == '%' ? 2 : 1;
        }
        if (written > 0) launch->printed += (u64)written < room ? written : room - 1;
    }
    va_end(values);
    return count;
}

static u32 state_of(Thread* t) { return t->wait % (1 << WAIT_BITS); }
#define EACH_LANE(i, mask) for (u32 left = mask, i; left && (i = __builtin_ctz(left), 1); left &= left - 1)

// Release each group of lanes that is complete, and say whether there was one.
static int release_warp(Block* b, Thread* lanes, u32 count) {
    u32 waiting = 0, alive = 0, released = 0;
    for (u32 i = 0; i < count; i++) {
        waiting |= (u32)(state_of(&lanes[i]) == WARP) << i;
        alive |= (u32)(state_of(&lanes[i]) != ENDED) << i;
    }
    while (waiting) {
        Thread* first = &lanes[__builtin_ctz(waiting)];
        u32 group = 0, votes = 0, met[LANES] = {0};
        EACH_LANE(i, waiting)
            if (lanes[i].mask == first->mask && (first->mask || lanes[i].wait == first->wait))
                group |= 1u << i, votes |= (u32)(lanes[i].value != 0) << i;
        waiting &= ~group;
        if (first->mask & alive & ~group) continue;
        Warp* warp = warp_of(first);
        EACH_LANE(i, group) {
            warp->values[i] = lanes[i].value, warp->present[i] = group, warp->votes[i] = votes;
            lanes[i].wait = RUNNABLE;
        }
        released = 1;
        if (!b->is_checked || !first->mask) continue;
        EACH_LANE(i, group) for (u32 j = 0; j < LANES; j++)
            if (lanes[i].met[j] > met[j]) met[j] = lanes[i].met[j];
        b->launch->time++;
        EACH_LANE(i, group) met[i] = b->launch->time;
        EACH_LANE(i, group) memcpy(lanes[i].met, met, sizeof met);
    }
    return released;
}

// No thread can go on. Name one that waits, and one that it waits for.
static _Noreturn void diverge(Block* b) {
    Thread *end = b->threads + b->size, *t = b->threads, *other = b->threads;
    while (t < end && state_of(t) != WARP) t++;
    u32 count = 0;
    if (t < end) {
        Thread* lanes = t - t->rank % LANES;
        EACH_LANE(i, t->mask)
            if (lanes + i < end && state_of(&lanes[i]) != ENDED && other == b->threads)
                if (state_of(&lanes[i]) != WARP || lanes[i].mask != t->mask) other = &lanes[i];
    } else {
        for (t = b->threads; state_of(t) != BARRIER;) t++;
        while (other->wait == t->wait) other++;
        for (Thread* each = b->threads; each < end; each++) count += each->wait == t->wait;
    }
    int64_t site = state_of(other) == ENDED ? -1 : (int64_t)(other->wait >> WAIT_BITS);
    fail(b, (Report){DIVERGED, 0, t->rank, t->wait >> WAIT_BITS, 0, t->mask, count, b->number,
                     other->rank, site});
}

static void run_block(Block* b, void (*start)(Thread*), int has_calls) {
    Thread *first = b->threads, *end = first + b->size;
    for (int is_new = 1, all = 1;; is_new = 0) {
        u32 differs = 0;
        for (Thread* t = first; t < end; t++) {
            if (has_calls) wb_current = t;
            if (is_new) start(t);
            else if (all || state_of(t) <= SPINNING) (*t->frame)(t->frame);
            differs |= t->wait ^ first->wait;
        }
        settle_doubt(b);
        if ((all = !differs && (state_of(first) == BARRIER || state_of(first) == ENDED))) {
            if (b->unwritten.kind) fail(b, b->unwritten);
            if (state_of(first) == ENDED) return;
            b->tally = b->votes, b->votes = 0;
            if (b->is_checked) b->barrier = ++b->launch->time;
            continue;
        }
        int moves = 0;
        for (u32 at = 0; at < b->size; at += LANES)
            moves |= release_warp(b, first + at, b->size - at < LANES ? b->size - at : LANES);
        for (Thread* t = first; t < end && !moves; t++) moves = state_of(t) == SPINNING;
        if (!moves) diverge(b);
    }
}

static void run_blocks(Block* b) {
    Launch* launch = b->launch;
    u64 own_bytes = launch->own_bytes;
    for (u64 i = 0; i < launch->count; i++) {
        b->objects[i] = launch->objects[i];
        if (b->objects[i].is_shared) b->objects[i].base = b->shared + (u64)b->objects[i].base;
    }
    memset(b->shared, 0xff, launch->shared_bytes);  // As NaN, so that using it unwritten shows.
    for (u32 rank = 0, x = b->shape[0], y = b->shape[1]; rank < b->size; rank++) {
        char* local = b->locals + rank * launch->local_bytes;
        b->threads[rank] = (Thread){
            .index = {rank % x, rank / x % y, rank / x / y},
            .block = b, .local = local, .top = local + own_bytes, .rank = rank};
    }
    while ((b->number = __atomic_fetch_add(&launch->next, 1, __ATOMIC_RELAXED))
           < __atomic_load_n(&launch->end, __ATOMIC_RELAXED)) {
        u64 row = b->number / launch->grid[0];
        b->index[0] = b->number % launch->grid[0];
        b->index[1] = row % launch->grid[1], b->index[2] = row / launch->grid[1];
        b->deadline = 0;
        if ((b->is_checked = launch->is_checked && launch->budget > 0)) {
            b->began = b->barrier = ++launch->time;
            launch->blocks[launch->checked++][0] = b->number;
        }
        run_block(b, b->is_checked ? wb_checked : wb_fast, launch->local_bytes > own_bytes);
    }
}

// Take blocks until none is left.
static void* work(void* block) {
    Block* b = block;
    Launch* launch = b->launch;
    for (int axis = 0; axis < 3; axis++)
        b->shape[axis] = launch->block[axis], b->grid[axis] = launch->grid[axis];
    b->size = b->shape[0] * b->shape[1] * b->shape[2];
    b->arguments = launch->arguments;
    void* memory[] = {
        b->objects = malloc(launch->count * sizeof(Object) + 1),
        b->shared = aligned_alloc(256, launch->shared_bytes / 256 * 256 + 256),
        b->locals = aligned_alloc(64, b->size * launch->local_bytes + 64),
        b->threads = malloc(b->size * sizeof(Thread)),
        b->warps = malloc((b->size / LANES + 1) * sizeof(Warp)),
    };
    if (!setjmp(b->exit)) {
        for (int i = 0; i < 5; i++)
            if (!memory[i]) fail(b, (Report){NO_MEMORY});
        run_blocks(b);
    } else if (b->report->kind) {
        // Earlier blocks go on, so that the same failure is the first on any number of cores.
        u64 end = __atomic_load_n(&launch->end, __ATOMIC_RELAXED);
        while (b->number < end && !__atomic_compare_exchange_n(&launch->end, &end, b->number, 0, 0, 0)) {}
    }
    for (int i = 0; i < 5; i++) free(memory[i]);
    free(b->frames);
    return NULL;
}

// There is a report for each core. Blocks that are checked, or that print, must have only one.
void wb_run(Launch* launch, Report* reports, int cores) {
    Block blocks[cores];
    pthread_t helpers[cores];
    int started = 1;
    for (int i = 0; i < cores; i++) blocks[i] = (Block){.launch = launch, .report = reports + i};
    while (started < cores && !pthread_create(helpers + started, NULL, work, blocks + started))
        started++;
    work(blocks);
    while (--started) pthread_join(helpers[started], NULL);
}
