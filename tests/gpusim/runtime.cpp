// Runs a kernel's threads as fibers, and watches their accesses.
//
// Kernels are built with -fsanitize=thread, which makes the compiler call __tsan_read4 and its kin
// before each access. Those hooks are defined here; ThreadSanitizer itself is never linked.
#undef _FORTIFY_SOURCE  // it forbids a longjmp to another stack
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

namespace {

constexpr int MAX_THREADS = 1024, WARP = 32;
constexpr size_t STACK_BYTES = 256 << 10;

// Who last touched a byte: a phase, which is the stretch of one block between two barriers, and a thread.
struct Touch { uint64_t phase : 53, thread : 11; };
constexpr unsigned SEVERAL = MAX_THREADS;
struct Shadow { Touch read, write; };
struct Region { char *begin, *end; Shadow *shadow; };
struct Span { int64_t region, is_write, begin, end; };

enum State { RUNNABLE, AT_SHUFFLE, AT_BARRIER, DONE };
struct Fiber { jmp_buf context; State state; unsigned shuffles; uint64_t offered[2]; float fragments[2][12]; };

Fiber fibers[MAX_THREADS];
char *stacks;
int started;
unsigned current;
jmp_buf scheduler;
void (*entry)(const char *);
const char *arguments;
char *const *image;
std::vector<Region> regions;  // the last is shared memory
std::vector<Shadow> shared_shadow;
std::vector<Span> spans;
uint64_t phase = 1, launch_start, block_start;
bool is_running;
char fault[200];

void suspend(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].context)) _longjmp(scheduler, 1);
}

void resume(unsigned thread) {
  current = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].context, 1);
}

void fiber_main() {
  for (;;) {
    suspend(DONE);
    entry(arguments);
  }
}

__attribute__((noinline)) void start_fiber(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  current = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

}  // namespace

struct Dim { unsigned x, y, z; };
extern "C" { struct { Dim thread, block, block_size, grid_size; } sim_registers; }

namespace {

// The access never happens: the thread is left where it stands.
void fail(const char *what) {
  snprintf(fault, sizeof fault, "%s in thread %u of block %u", what, current, sim_registers.block.x);
  suspend(DONE);
}

bool is_unordered(Touch earlier, bool is_shared) {
  if (earlier.phase == phase) return earlier.thread != current;
  return !is_shared && earlier.phase >= launch_start && earlier.phase < block_start;
}

void note(int64_t region, bool is_write, int64_t begin, int64_t end) {
  for (size_t back = 1; back <= 4 && back <= spans.size(); back++) {
    Span &span = spans[spans.size() - back];
    if (span.region == region && span.is_write == is_write && span.end == begin) return void(span.end = end);
  }
  spans.push_back({region, is_write, begin, end});
}

int find_region(const char *at, size_t size) {
  for (size_t n = 0; n < regions.size(); n++)
    if (at >= regions[n].begin && at + size <= regions[n].end) return n;
  return -1;
}

void observe(const void *address, size_t size, bool is_write) {
  const char *at = (const char *)address, *registers = (const char *)&sim_registers;
  if (!is_running || (at >= stacks && at < stacks + MAX_THREADS * STACK_BYTES)) return;
  if (!is_write && at >= registers && at < registers + sizeof sim_registers) return;
  const int number = find_region(at, size);
  if (number < 0) {
    if (is_write || at < image[0] || at >= image[1]) fail(is_write ? "write out of bounds" : "read out of bounds");
    return;
  }
  if ((size & (size - 1)) == 0 && size <= 16 && (uintptr_t)at % size) return fail("misaligned access");
  const bool is_shared = number + 1 == (int)regions.size();
  const size_t step = std::min<size_t>(size, 4);
  for (int64_t offset = at - regions[number].begin, end = offset + size; offset < end; offset += step) {
    Shadow &shadow = regions[number].shadow[offset];
    if (is_unordered(shadow.write, is_shared) || (is_write && is_unordered(shadow.read, is_shared)))
      return fail(is_shared ? "race on shared memory" : "race between threads of one kernel");
    Touch &touch = is_write ? shadow.write : shadow.read;
    if (touch.phase < launch_start && !is_shared) note(number, is_write, offset, offset + step);
    if (touch.phase == phase && touch.thread != current) touch.thread = SEVERAL;
    else if (!is_unordered(touch, is_shared)) touch = {phase, current};
  }
}

// Each warp runs alone as far as the next barrier, so code that needs a barrier cannot do without.
void run_block(int threads) {
  block_start = ++phase;
  memset(image[1], 0xff, image[2] - image[1]);
  for (int n = 0; n < threads; n++) fibers[n].state = RUNNABLE, fibers[n].shuffles = 0;
  for (bool waiting = true; waiting; phase++) {
    waiting = false;
    for (int first = 0; first < threads; first += WARP) {
      for (int shuffling = 1; shuffling;) {
        shuffling = 0;
        for (int n = first; n < std::min(first + WARP, threads); n++) {
          if (fibers[n].state == DONE) continue;
          sim_registers.thread.x = n;
          resume(n);
          if (*fault) return;
          shuffling += fibers[n].state == AT_SHUFFLE;
          waiting |= fibers[n].state == AT_BARRIER;
        }
        if (shuffling && shuffling != WARP) return void(strcpy(fault, "a shuffle that not all of a warp reaches"));
      }
    }
  }
}

}  // namespace

extern "C" {

void sim_block_barrier() { suspend(AT_BARRIER); }

uint64_t sim_shuffle_xor(unsigned mask, uint64_t bits, int step) {
  if (mask != 0xffffffffu || step >= WARP) fail("a shuffle that is not simulated");
  const unsigned turn = fibers[current].shuffles++ % 2;
  fibers[current].offered[turn] = bits;
  suspend(AT_SHUFFLE);
  return fibers[current ^ step].offered[turn];
}

unsigned sim_ballot(unsigned mask, bool vote) {
  const unsigned turn = fibers[current].shuffles % 2, first = current / WARP * WARP;
  sim_shuffle_xor(mask, vote, 0);
  unsigned votes = 0;
  for (int lane = 0; lane < WARP; lane++) votes |= (unsigned)fibers[first + lane].offered[turn] << lane;
  return votes;
}

// Atomics may overlap one another, but no plain access.
unsigned sim_atomic_min(unsigned *address, unsigned value) {
  const int number = find_region((char *)address, 4);
  if (number < 0) fail("atomic out of bounds");
  const int64_t offset = (char *)address - regions[number].begin;
  spans.push_back({number, 2, offset, offset + 4});
  const unsigned old = *address;
  *address = std::min(old, value);
  return old;
}

float sim_widen_f16(uint16_t bits) { _Float16 half; memcpy(&half, &bits, 2); return half; }
uint16_t sim_narrow_f16(float value) { _Float16 half = value; uint16_t bits; memcpy(&bits, &half, 2); return bits; }

// mma.m16n8k16 on halves ('h' or 'b'), or mma.m16n8k8 on TF32 ('t'). A lane offers a0 to a7 and then b0 to b3,
// or half as many, which lie as in the PTX ISA's "Matrix Fragments".
void sim_mma(char kind, float *sums, const unsigned *a, const unsigned *b) {
  const unsigned turn = fibers[current].shuffles++ % 2, per_word = kind == 't' ? 1 : 2;
  for (unsigned n = 0; n < 6 * per_word; n++) {
    const unsigned word = n < 4 * per_word ? a[n / per_word] : b[n / per_word - 4];
    const uint16_t half = word >> 16 * (n % 2);
    const unsigned bits = kind == 't' ? word & ~0x1fffu : (unsigned)half << 16;
    fibers[current].fragments[turn][n] = kind == 'h' ? sim_widen_f16(half) : __builtin_bit_cast(float, bits);
  }
  suspend(AT_SHUFFLE);
  const Fiber *warp = fibers + current / WARP * WARP;
  for (unsigned i = 0; i < 4; i++) {
    const unsigned row = current % WARP / 4 + i / 2 * 8, column = current % 4 * 2 + i % 2;
    for (unsigned word = 0; word < 8; word++) {
      const float *left = warp[row % 8 * 4 + word % 4].fragments[turn] + (word / 4 * 2 + row / 8) * per_word;
      const float *right = warp[column * 4 + word % 4].fragments[turn] + (4 + word / 4) * per_word;
      for (unsigned part = 0; part < per_word; part++) sums[i] += left[part] * right[part];
    }
  }
}

#define HOOKS(size)                                                   \
  void __tsan_read##size(void *at) { observe(at, size, false); }      \
  void __tsan_write##size(void *at) { observe(at, size, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *at, size_t size) { observe(at, size, false); }
void __tsan_write_range(void *at, size_t size) { observe(at, size, true); }
void __tsan_init() {}

// Returns a fault's description, or an empty string. `reverse` runs the blocks last to first.
const char *sim_launch(void (*kernel)(const char *), const char *slots, char *const *bounds, unsigned blocks,
                       unsigned threads, const Region *allowed, int count, int reverse) {
  if (!stacks)
    stacks = (char *)mmap(0, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*fault) started = 0;  // fibers were abandoned in mid-kernel
  for (; started < (int)threads; started++) start_fiber(started);
  entry = kernel, arguments = slots, image = bounds, *fault = 0, launch_start = ++phase;
  shared_shadow.resize(std::max<size_t>(shared_shadow.size(), image[2] - image[1]));
  regions.assign(allowed, allowed + count);
  regions.push_back({image[1], image[2], shared_shadow.data()});
  spans.clear();
  sim_registers.block_size = {threads, 1, 1}, sim_registers.grid_size = {blocks, 1, 1};
  is_running = true;
  for (unsigned n = 0; n < blocks && !*fault; n++) {
    sim_registers.block.x = reverse ? blocks - 1 - n : n;
    run_block(threads);
  }
  is_running = false;
  return fault;
}

// The bytes that the last launch touched, sorted and merged.
const Span *sim_spans(int64_t *count) {
  std::sort(spans.begin(), spans.end(), [](const Span &a, const Span &b) {
    return a.region != b.region ? a.region < b.region : a.is_write != b.is_write ? a.is_write < b.is_write : a.begin < b.begin;
  });
  *count = 0;
  for (const Span span : spans) {
    Span *last = *count ? &spans[*count - 1] : nullptr;
    if (last && last->region == span.region && last->is_write == span.is_write && last->end >= span.begin)
      last->end = std::max(last->end, span.end);
    else spans[(*count)++] = span;
  }
  return spans.data();
}

}
